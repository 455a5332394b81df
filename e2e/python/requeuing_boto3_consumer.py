"""A plain boto3 consumer of QUEUE. It makes a message whose job raises visible again, and exits at once on SIGTERM."""

import os

import boto3  # type: ignore[import-untyped]

from consumer_jobs import run_job


def main() -> None:
    sqs = boto3.client("sqs", endpoint_url=os.environ["AWS_ENDPOINT_URL"], region_name=os.environ["AWS_REGION"])
    queue_url = os.environ["QUEUE"]
    while True:
        for message in sqs.receive_message(QueueUrl=queue_url, WaitTimeSeconds=1).get("Messages", []):
            delivery = {"QueueUrl": queue_url, "ReceiptHandle": message["ReceiptHandle"]}
            try:
                run_job(message["Body"])
            except RuntimeError:
                sqs.change_message_visibility(**delivery, VisibilityTimeout=0)
            else:
                sqs.delete_message(**delivery)


if __name__ == "__main__":
    main()
