require "redis"

host, port, script = ARGV
client = Redis.new(host: host, port: port)
throttle = ["CL.THROTTLE", "ruby", 4, 1, 3600]

puts client.call("MODULE", "LIST").last[1]
puts client.call(*throttle).first(3).join(" ")
[:pipelined, :multi].each do |way|
  replies = client.public_send(way) do |batch|
    batch.ping
    batch.call(*throttle)
  end
  puts replies[1].first(3).join(" ")
end
begin
  client.call(*throttle, "x")
rescue Redis::CommandError => error
  puts error.message
end
puts client.del("ruby")
puts client.evalsha(client.script(:load, script), ["ruby"], [3600]).first(3).join(" ") if script
