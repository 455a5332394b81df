-- Describes the oldest messages of the list KEYS[1]: it skips ARGV[1] of them, and returns up to ARGV[2].
-- Further arguments name Celery headers. For a task it returns {false, header...}, and for any other message
-- {body}. Each string is cut to ARGV[3] bytes. It stops after a mebibyte, because Redis serves no one else meanwhile.
local max_bytes = tonumber(ARGV[3])

local function describe_message(message)
  local ok, headers = pcall(function() return #ARGV > 3 and cjson.decode((select(2, split_body(message)))).headers end)
  if not ok or type(headers) ~= 'table' then return {message:sub(1, max_bytes)} end
  local fields = {false}
  for index = 4, #ARGV do
    local value = headers[ARGV[index]]
    fields[index - 2] = (type(value) == 'string' or type(value) == 'number') and tostring(value):sub(1, max_bytes)
  end
  return fields
end

local found, bytes = {}, 0
while #found < tonumber(ARGV[2]) and bytes < 1048576 do
  local message = redis.call('LINDEX', KEYS[1], -1 - ARGV[1] - #found)
  if not message then break end
  bytes = bytes + #message
  found[#found + 1] = describe_message(message)
end
return found
