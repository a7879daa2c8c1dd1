-- Charges many GCRA calls, with one read and at most one write for each key.
-- It returns only the time and what each key held, from which the caller works
-- out every reply.
--
-- KEYS:  distinct keys
-- ARGV:  the caller's time (see clock.lua), and the steps. A step is six doubles:
--          last    how many keys in a row end with this step, or 0 if the
--                  current key has another
--          times   how often to try it
--          room    it is allowed while the debt is at most this (ms, ns)
--          add     and then adds this much (ms, ns)
-- Reply: a line for each key, and then "clock nowMs nowNs". A key's line is its
--        arrival time before the call (0 for none), followed by the error if
--        the write failed; or "-" and the error, if any, for an unusable key.
--
-- Nothing is raised after the first write, so a failed call has charged nothing.

local callerTime, steps = ARGV[1], ARGV[2]
--#include clock
--#include arrival
local KEYS, command, format, match = KEYS, redis.pcall, string.format, string.match
local lines = redis.call('MGET', unpack(KEYS))
local position, last, times, roomMs, roomNs, addMs, addNs = 1, 0

for i = 1, #KEYS do
  local stored, ms, ns, changed, result = lines[i], 0, 0
  if stored then
    ms, ns = match(stored, '^([1-8]%d%d%d%d%d%d%d%d%d%d%d%d)(%d%d%d%d%d%d)$')
    if ms then
      ms, ns = ms + 0, ns + 0
    else
      ms, ns = parseArrival(stored)
      lines[i] = ms and format('%d%06d', ms, ns) or '-'
    end
  end

  -- ns may run past a million here. The comparisons stay right: they are
  -- exact when the two sides are close, and need not be when they are not.
  repeat
    if last == 0 then
      last, times, roomMs, roomNs, addMs, addNs, position = struct.unpack('<dddddd', steps, position)
    end
    for _ = 1, ms and times or 0 do
      if (ms - nowMs) * 1e6 + ns < nowNs then
        ms, ns = nowMs, nowNs
      end
      if (ms - nowMs - roomMs) * 1e6 + ns - nowNs > roomNs then
        break
      end
      ms, ns, changed = ms + addMs, ns + addNs, true
    end
  until last > 0
  last = last - 1

  if changed then
    local low = ns % 1e6
    ms = ms + (ns - low) / 1e6
    if (ms - nowMs) * 1e6 + low > nowNs then
      local life, arrival = format('%d', ms - nowMs + (low > 0 and 1 or 0)), format('%d%06d', ms, low)
      if stored then
        result = command('PSETEX', KEYS[i], life, arrival)
      else
        result = command('SET', KEYS[i], arrival, 'PX', life, 'NX')
      end
    elseif stored then
      result = command('DEL', KEYS[i])
      result = result ~= 1 and result ~= 0 and result
    end
  end
  if not stored then
    lines[i] = '0'
    if not result or result.err then
      -- MGET cannot tell an absent key from one of another type.
      local unusable = command('GET', KEYS[i])
      if unusable then
        lines[i], result = '-', unusable
      end
    end
  end
  if result and result.err then
    lines[i] = lines[i] .. ' ' .. string.gsub(result.err, '\n', ' ')
  end
end

lines[#KEYS + 1] = format('%s %d %d', clock, nowMs, nowNs)
return table.concat(lines, '\n')
