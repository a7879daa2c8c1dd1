// Usage: calls.js LIBRARY URL COMMAND...
//
// Sends a GET and the COMMAND every 5 ms, as a busy web server would, and listens to a
// channel. It prints "ready", and then each message. At the message "stop" it prints
// how many GETs failed, how many COMMANDs, and how often it connected.
const [library, url, ...command] = process.argv.slice(2);
let connections = 0;

function counted(client) {
  return client.on("error", () => {}).on("connect", () => connections++);
}

async function useNodeRedis(onMessage) {
  const { createClient } = require("redis");
  const client = counted(createClient({ url }));
  const subscriber = counted(createClient({ url }));
  await Promise.all([client.connect(), subscriber.connect()]);
  await subscriber.subscribe("news", onMessage);
  return (...args) => client.sendCommand(args);
}

async function useIoredis(onMessage) {
  const Redis = require("ioredis");
  const client = counted(new Redis(url));
  const subscriber = counted(new Redis(url));
  subscriber.on("message", (_, message) => onMessage(message));
  await Promise.all([client.ping(), subscriber.subscribe("news")]);
  return (...args) => client.call(...args);
}

async function main() {
  const gets = [];
  const commands = [];
  const fails = (call) => call.then(() => false, () => true);
  const count = async (calls) => (await Promise.all(calls)).filter(Boolean).length;

  async function onMessage(message) {
    console.log(message);
    if (message === "stop") {
      clearInterval(timer);
      console.log("totals", await count(gets), await count(commands), connections);
      process.exit(0);
    }
  }

  const call = await (library === "ioredis" ? useIoredis(onMessage) : useNodeRedis(onMessage));
  const timer = setInterval(() => {
    gets.push(fails(call("GET", "k")));
    commands.push(fails(call(...command)));
  }, 5);
  console.log("ready");
}

main();
