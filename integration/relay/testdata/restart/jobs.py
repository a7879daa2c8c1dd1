"""A job for RQ and for Celery. Run as a program, this queues it: jobs.py rq|celery NAME"""
import os
import sys

import celery
import redis
import rq

URL = os.environ["REDIS_URL"]
app = celery.Celery("jobs", broker=URL)


def announce(name):
    print("ran", name, file=sys.__stderr__, flush=True)


task = app.task(name="announce")(announce)

if __name__ == "__main__":
    library, name = sys.argv[1:]
    if library == "rq":
        rq.Queue(connection=redis.Redis.from_url(URL)).enqueue("jobs.announce", name)
    else:
        task.delay(name)
