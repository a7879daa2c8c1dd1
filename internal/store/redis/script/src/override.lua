-- Sets and removes overrides and bans, and logs each change for the copies to follow.
-- Table.Change in package override is its twin, and docs/formats.md describes the hash.
--
-- KEYS[1] is the hash. ARGV[1] is a random token, and ARGV[2] the number of slots in the log.
-- Then come five arguments for each change: the record's field, its value or '' to remove it,
-- the value that it must have now or '' for any, the field that counts it, and that count's cap.
--
-- The reply has an element for each change: '+' and the value that it found, or '-' at the cap.

local key, token, slots = KEYS[1], ARGV[1], tonumber(ARGV[2])

local function read(field)
  return redis.call('HGET', key, field) or ''
end

local version = string.match(read('version'), '^%d+:%w+$') or '0'
local number = tonumber(string.match(version, '^%d+'))

-- write returns false, and changes nothing, for a new record past the cap.
local function write(field, old, value, countField, cap)
  local count = tonumber(read(countField)) or 0
  if value == '' then
    count = math.max(count - 1, 0)
    -- A user who may not remove the record must be refused before the log says that it is gone.
    redis.call('HDEL', key, '')
  elseif old == '' then
    if count >= cap then
      return false
    end
    count = count + 1
  end
  number = number + 1
  local previous = version
  version = string.format('%.0f:%s', number, token)
  redis.call('HSET', key, field, value, countField, string.format('%.0f', count), 'version', version,
    string.format('log:%.0f', number % slots), previous .. ' ' .. version .. ' ' .. field .. ' ' .. value)
  if value == '' then
    redis.call('HDEL', key, field)
  end
  return true
end

-- As in Table.BanFor, a rule's ban never replaces one that ends later. Another process may have just made that.
local function shortensBan(field, old, value)
  local oldEnd, newEnd = string.match(old, '^until=(%d+)'), string.match(value, '^until=(%d+)')
  return string.find(field, '^ban_for:') and oldEnd and newEnd and tonumber(newEnd) < tonumber(oldEnd)
end

local replies = {}
for i = 3, #ARGV, 5 do
  local field, value, expected = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local old = read(field)
  local reply = '+' .. old
  local changes = value ~= old and (expected == '' or expected == old) and not shortensBan(field, old, value)
  if changes and not write(field, old, value, ARGV[i + 3], tonumber(ARGV[i + 4])) then
    reply = '-'
  end
  replies[#replies + 1] = reply
end
return replies
