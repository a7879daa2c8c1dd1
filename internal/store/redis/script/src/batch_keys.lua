-- Reading and writing the keys of batch.lua. Every key is read before any is written,
-- so a server that refuses a script which crosses slots has charged nothing.
--
-- lines starts with what each key holds, or false for nothing, and ends as the reply.
-- refused has the line for each key that Redis has refused.
local declared, mayRun = KEYS[1], redis.acl_check_cmd
local keys, refused = declared and KEYS or { unpack(ARGV, 3) }, {}
local lines = declared and command('MGET', unpack(keys))
if not lines or lines.err then
  lines = {}
end

local function errorLine(line, reply)
  return line .. ' ' .. string.gsub(reply.err, '\n', ' ')
end

-- MGET gives false for a key of another type too. EXISTS shows whether there is one, for all at once.
local found = 0
for index = 1, #lines do
  if lines[index] then
    found = found + 1
  end
end
local sure = found == #keys or #lines > 0 and (not mayRun or mayRun('EXISTS', declared)) and command('EXISTS', unpack(keys)) == found

for index = 1, sure and 0 or #keys do
  if not lines[index] then
    local stored = command('GET', keys[index])
    -- A call of several limits must not find out late that it can only read a key, as it could if that is not declared.
    if layered and not declared and mayRun and not mayRun('PSETEX', keys[index], '1', '') then
      stored = { err = 'NOPERM no permissions to access a key' }
    end
    if stored and stored.err then
      stored, refused[index] = '-', errorLine('-', stored)
    end
    lines[index] = stored
  end
end

-- A full Redis refuses a script's writes only until it has deleted a key. full is
-- its refusal, which then stands for the other keys too, so that no call is charged in part.
local full

-- writeKey returns the key's line.
local function writeKey(key, stored, outcome)
  local text, life, written = outcome[1], outcome[2], false
  if not text then
    text, life = outcome[3](outcome[6], outcome[7], outcome[8])
    outcome[1], outcome[2] = text, life
  end
  if text then
    written = full or command('PSETEX', key, life, text)
  elseif stored then
    written = full or command('DEL', key)
    written = type(written) == 'table' and written
  end
  if written and written.err then
    full = layered and string.find(written.err, 'OOM') and written
    return errorLine(stored or '0', written)
  end
  return stored or '0'
end
