<?php
// A round trip through AsyncAws, which Symfony Messenger uses.

declare(strict_types=1);

require 'AsyncAws/Sqs/autoload.php';

$sqs = new AsyncAws\Sqs\SqsClient([
    'endpoint' => getenv('ENDPOINT'),
    'region' => getenv('AWS_DEFAULT_REGION'),
    'accessKeyId' => getenv('AWS_ACCESS_KEY_ID'),
    'accessKeySecret' => getenv('AWS_SECRET_ACCESS_KEY'),
]);
$queue = ['QueueUrl' => $sqs->createQueue(['QueueName' => getenv('QUEUE')])->getQueueUrl()];
$sqs->sendMessage($queue + ['MessageBody' => getenv('BODY')])->resolve();
[$message] = $sqs->receiveMessage($queue + ['VisibilityTimeout' => 0])->getMessages();
$sqs->deleteMessage($queue + ['ReceiptHandle' => $message->getReceiptHandle()])->resolve();
echo $message->getBody(), "\n", count($sqs->receiveMessage($queue)->getMessages()), "\n";
