"""A Celery worker that notes each job it runs."""

import os

import celery
import redis

app = celery.Celery(broker=os.environ["BROKER"])


@app.task(name="work")
def work(job, payload):
    redis.Redis.from_url(os.environ["BROKER"]).rpush("ran", job)
