// A round trip through the AWS SDK for Go, version 1.
package main

import (
	"fmt"
	"os"

	"github.com/aws/aws-sdk-go/aws"
	"github.com/aws/aws-sdk-go/aws/credentials"
	"github.com/aws/aws-sdk-go/aws/session"
	"github.com/aws/aws-sdk-go/service/sqs"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	client := sqs.New(must(session.NewSession(&aws.Config{
		Endpoint:    aws.String(os.Getenv("ENDPOINT")),
		Region:      aws.String(os.Getenv("AWS_DEFAULT_REGION")),
		Credentials: credentials.NewEnvCredentials(),
	})))
	url := must(client.CreateQueue(&sqs.CreateQueueInput{QueueName: aws.String(os.Getenv("QUEUE"))})).QueueUrl
	must(client.SendMessage(&sqs.SendMessageInput{QueueUrl: url, MessageBody: aws.String(os.Getenv("BODY"))}))
	receive := &sqs.ReceiveMessageInput{QueueUrl: url, VisibilityTimeout: aws.Int64(0)}
	message := must(client.ReceiveMessage(receive)).Messages[0]
	must(client.DeleteMessage(&sqs.DeleteMessageInput{QueueUrl: url, ReceiptHandle: message.ReceiptHandle}))
	fmt.Printf("%s\n%d\n", *message.Body, len(must(client.ReceiveMessage(receive)).Messages))
}
