-- Reading and writing the keys of batch.lua. Every key is read before any is written,
-- so a server that refuses a script which crosses slots has charged nothing.
--
-- lines starts with what each key holds, or false for nothing, and ends as the reply.
-- unusable has the line for each key that Redis has refused.
local keys, unusable = KEYS[1] and KEYS or { unpack(ARGV, 3) }, {}
local lines = KEYS[1] and command('MGET', unpack(keys))
if not lines or lines.err then
  lines = {}
end

local function errorLine(line, reply)
  return line .. ' ' .. string.gsub(reply.err, '\n', ' ')
end

-- MGET gives false for a key of another type too. A call of several limits must know
-- that before any is charged. For the others, the write is soon enough.
local unsure = #lines > 0 and not layered
-- Nor may it find out late that it can only read a key, as it could if that is not declared.
local mayRun = layered and not KEYS[1] and redis.acl_check_cmd
for index = 1, unsure and 0 or #keys do
  if not lines[index] then
    local stored = command('GET', keys[index])
    if stored and stored.err then
      unusable[index] = errorLine('-', stored)
    elseif mayRun and not mayRun('PSETEX', keys[index], '1', '') then
      unusable[index] = '- NOPERM no permissions to access a key'
    end
    lines[index] = not unusable[index] and stored
  end
end

-- Formatting is dear, and new keys often get the same state, so the last one's text is kept.
local lastEncode, lastFirst, lastSecond, lastThird, text, life
-- A full Redis refuses a script's writes only until it has deleted a key. full is
-- its refusal, which then stands for the other keys too, so that no call is charged in part.
local full

local function write(index, encode, first, second, third)
  if second ~= lastSecond or first ~= lastFirst or third ~= lastThird or encode ~= lastEncode then
    lastEncode, lastFirst, lastSecond, lastThird = encode, first, second, third
    text, life = encode(first, second, third)
  end
  local key, stored, written = keys[index], lines[index], full
  if not stored and unsure then
    written = text and command('SET', key, text, 'PX', life, 'NX')
    if not written or written.err and command('GET', key) then
      return -- the key may be of another type
    end
    written = written.err and command('PSETEX', key, life, text) -- SET may be forbidden
  elseif text then
    written = full or command('PSETEX', key, life, text)
  elseif stored then
    written = full or command('DEL', key)
    written = type(written) == 'table' and written
  end
  if written and written.err then
    lines[index], full = errorLine(stored or '0', written), layered and string.find(written.err, 'OOM') and written
  elseif not stored then
    lines[index] = '0'
  end
end
