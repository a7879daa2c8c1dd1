-- GCRA for batch.lua. Its state is a debt, in ms and ns. Here ns may be negative, or past
-- a million. The comparisons stay right: they are exact when the two sides are close.
--#include arrival
local maxSpan = 6307200000000

local function parseDebt(text)
  if text then
    local ms, ns = parseArrival(text)
    if not ms then
      return nil
    elseif (ms - nowMs) * 1e6 + ns > nowNs then
      return ms - nowMs, ns - nowNs
    end
  end
  return 0, 0
end

-- A key lives until the end of the millisecond in which its debt ends.
local function encodeDebt(ms, ns)
  if ms * 1e6 + ns > 0 then
    local rest = (nowNs + ns) % 1e6
    ms = ms + (nowNs + ns - rest) / 1e6
    return format('%d%06d', nowMs + ms, rest), format('%d', rest > 0 and ms + 1 or ms)
  end
end

-- A charge is allowed if the debt plus add is at most the ceiling. A refund's add is negative.
local function gcraStep(_, times, force, strict, _, addMs, addNs, ceilingMs, ceilingNs)
  local roomMs, roomNs = ceilingMs - addMs, ceilingNs - addNs

  local function apply(oldMs, oldNs)
    -- A hot key's charges usually all fit, and then need not be made one by one.
    if times > 1 and addMs + addNs > 0 then
      local ms, ns = oldMs + addMs * times, oldNs + addNs * times
      if (ms - ceilingMs) * 1e6 + ns <= ceilingNs then
        return false, true, ms, ns
      end
    end

    local ms, ns, denied = oldMs, oldNs, false
    for _ = 1, times do
      denied = (ms - roomMs) * 1e6 + ns > roomNs
      if not denied then
        ms, ns = ms + addMs, ns + addNs
      elseif force and (ms - maxSpan) * 1e6 + ns < 0 then
        ms, ns = ms + addMs, ns + addNs
        if (ms - maxSpan) * 1e6 + ns > 0 then
          ms, ns = maxSpan, 0 -- more might not fit in an arrival time
        end
      elseif strict and (ms - ceilingMs) * 1e6 + ns < ceilingNs then
        ms, ns = ceilingMs, ceilingNs
      else
        break
      end
    end
    if ms * 1e6 + ns < 0 then
      ms, ns = 0, 0
    end
    return denied, ms ~= oldMs or ns ~= oldNs, ms, ns
  end

  if times > 1 or addMs + addNs <= 0 or addMs >= 9e9 then
    return parseDebt, apply, encodeDebt
  end

  -- extend is the short way for a key in debt: Redis does the exact sum, and rounded
  -- milliseconds serve for the rest, unless they are within 0.01 of mattering.
  -- INCRBY refuses all but a plain integer. After any failure, the long way puts it right.
  local now, increment = nowMs + nowNs / 1e6, format('%d', addMs * 1e6 + addNs)
  local room, lifeAdded = force and maxSpan - addMs - 1 or roomMs + roomNs / 1e6, addMs + (addNs + nowNs) / 1e6
  local function extend(key, text)
    local debt = (tonumber(text) or 0) / 1e6 - now
    local life = debt + lifeAdded
    local fraction = life % 1
    return debt > 0.01 and debt < room - 0.01 and fraction > 0.01 and fraction < 0.99
      and tonumber(command('INCRBY', key, increment))
      and command('PEXPIRE', key, format('%d', life - fraction + 1)) == 1
  end
  return parseDebt, apply, encodeDebt, extend
end
