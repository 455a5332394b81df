"""A plain pika consumer of QUEUE. It requeues a message whose job raises, and exits at once on SIGTERM.

It also requeues every message REQUEUE_COUNT times before it runs the job, as a worker that polls for a result does.
"""

import os
import time

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic, BasicProperties

from consumer_jobs import record_delivery, run_job

REQUEUE_COUNT = int(os.environ.get("REQUEUE_COUNT", "0"))
REQUEUE_DELAY_SECONDS = 0.03


def handle_message(channel: BlockingChannel, method: Basic.Deliver, properties: BasicProperties, body: bytes) -> None:
    assert method.delivery_tag is not None
    if record_delivery(body) <= REQUEUE_COUNT:
        time.sleep(REQUEUE_DELAY_SECONDS)
        channel.basic_reject(method.delivery_tag, requeue=True)
        return
    try:
        run_job(body)
    except RuntimeError:
        channel.basic_reject(method.delivery_tag, requeue=True)
    else:
        channel.basic_ack(method.delivery_tag)


def main() -> None:
    channel = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])).channel()
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume(os.environ["QUEUE"], handle_message)
    channel.start_consuming()


if __name__ == "__main__":
    main()
