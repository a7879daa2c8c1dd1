import sys

import redis

client = redis.Redis(host=sys.argv[1], port=int(sys.argv[2]))
throttle = ("CL.THROTTLE", "python", 4, 1, 3600)

print(client.module_list()[-1][b"name"].decode())
print(*client.execute_command(*throttle)[:3])
for transaction in (False, True):
    pipeline = client.pipeline(transaction=transaction)
    print(*pipeline.ping().execute_command(*throttle).execute()[1][:3])
try:
    client.execute_command(*throttle, "x")
except redis.ResponseError as error:
    print(error)
print(client.delete("python"))
if len(sys.argv) > 3:
    print(*client.register_script(sys.argv[3])(keys=["python"], args=[3600])[:3])
