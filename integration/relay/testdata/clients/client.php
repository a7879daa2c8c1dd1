<?php

function show(array $reply): void
{
    echo implode(' ', array_slice($reply, 0, 3)), "\n";
}

$client = new Redis();
$client->connect($argv[1], (int) $argv[2]);
$throttle = ['CL.THROTTLE', 'php', 4, 1, 3600];

$modules = $client->rawCommand('MODULE', 'LIST');
echo end($modules)[1], "\n";
show($client->rawCommand(...$throttle));
foreach ([Redis::PIPELINE, Redis::MULTI] as $way) {
    show($client->multi($way)->ping()->rawCommand(...$throttle)->exec()[1]);
}
try {
    $client->rawCommand(...[...$throttle, 'x']);
} catch (RedisException $error) {
    echo $error->getMessage(), "\n";
}
echo $client->del('php'), "\n";
if ($argc > 3) {
    show($client->evalSha($client->script('load', $argv[3]), ['php', 3600], 1));
}
