-- Removes the keys of many calls of CL.RESET, in order.
--
-- KEYS:  each call's keys in turn
-- ARGV:  the caller's time (see clock.lua), then an argument for each call, with
--        a character for each of its keys: "1" to remove it, or "0" to leave it
-- Reply: the clock's name, then a line for each call, with a character for each
--        key: "1" if it was removed, and else "0". Or "-" and an error.

local callerTime = ARGV[1]
--#include clock
--#include state
local keysUsed = 0

local function serve(argument)
  local line, before = '', keysUsed
  keysUsed = keysUsed + #argument
  for i = 1, #argument do
    local removed = string.sub(argument, i, i) == '1' and command('DEL', KEYS[before + i]) == 1
    line = line .. (removed and '1' or '0')
  end
  return line
end

--#include lines
