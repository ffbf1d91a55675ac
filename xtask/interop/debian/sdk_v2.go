// A round trip through the AWS SDK for Go, version 2.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	id, secret := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")
	ctx, client := context.Background(), sqs.New(sqs.Options{
		EndpointResolver: sqs.EndpointResolverFromURL(os.Getenv("ENDPOINT")),
		Region:           os.Getenv("AWS_DEFAULT_REGION"),
		Credentials:      credentials.NewStaticCredentialsProvider(id, secret, ""),
	})
	url := must(client.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: aws.String(os.Getenv("QUEUE"))})).QueueUrl
	must(client.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: url, MessageBody: aws.String(os.Getenv("BODY"))}))
	receive := &sqs.ReceiveMessageInput{QueueUrl: url, VisibilityTimeout: 1}
	message := must(client.ReceiveMessage(ctx, receive)).Messages[0]
	must(client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: url, ReceiptHandle: message.ReceiptHandle}))
	receive.WaitTimeSeconds = 2
	fmt.Printf("%s\n%d\n", *message.Body, len(must(client.ReceiveMessage(ctx, receive)).Messages))
}
