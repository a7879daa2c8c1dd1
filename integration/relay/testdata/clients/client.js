const { createClient } = require("redis");

const [host, port, script] = process.argv.slice(2);
const throttle = ["CL.THROTTLE", "node", "4", "1", "3600"];
const show = (reply) => console.log(reply.slice(0, 3).join(" "));

async function main() {
  const client = createClient({ url: `redis://${host}:${port}` });
  await client.connect();
  console.log((await client.moduleList()).pop()[1]);
  show(await client.sendCommand(throttle));
  show((await Promise.all([client.ping(), client.sendCommand(throttle)]))[1]);
  show((await client.multi().ping().addCommand(throttle).exec())[1]);
  await client.sendCommand([...throttle, "x"]).catch((error) => console.log(error.message));
  console.log(String(await client.del("node")));
  if (script) {
    show(await client.evalSha(await client.scriptLoad(script), { keys: ["node"], arguments: ["3600"] }));
  }
  await client.quit();
}

main();
