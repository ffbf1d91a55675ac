# A round trip through the AWS SDK for Ruby, version 1.

require 'aws-sdk-v1'

endpoint = URI(ENV.fetch('ENDPOINT'))
sqs = AWS::SQS::Client.new(
  sqs_endpoint: endpoint.host,
  sqs_port: endpoint.port,
  sqs_region: ENV.fetch('AWS_DEFAULT_REGION'),
  use_ssl: false,
  access_key_id: ENV.fetch('AWS_ACCESS_KEY_ID'),
  secret_access_key: ENV.fetch('AWS_SECRET_ACCESS_KEY')
)
queue = { queue_url: sqs.create_queue(queue_name: ENV.fetch('QUEUE'))[:queue_url] }
sqs.send_message(**queue, message_body: ENV.fetch('BODY').dup.force_encoding('UTF-8'))
message = sqs.receive_message(**queue, visibility_timeout: 0)[:messages].first
sqs.delete_message(**queue, receipt_handle: message[:receipt_handle])
puts message[:body], sqs.receive_message(**queue)[:messages].length
