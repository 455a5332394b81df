-- Looks at up to ARGV[1] of the oldest messages of the list KEYS[1], and moves up to ARGV[2] to the list KEYS[2].
-- With more arguments they are Celery tasks: each goes to KEYS[n] if it failed in the queue ARGV[n + 1], and one
-- that failed in another queue is rotated to the head of KEYS[1]. Returns the counts {moved, rotated}.
-- Each command works on an end of a list, and the script stops after a mebibyte, so it never blocks Redis for long.

local function decode_object(text)
  local ok, value = pcall(cjson.decode, text)
  return ok and type(value) == 'table' and value
end

local function decode_task(message)
  local task = decode_object(message)
  return task and type(task.headers) == 'table' and type(task.properties) == 'table'
    and type(task.properties.delivery_info) == 'table' and task
end

-- Celery sends a retry, or restores a task, to the queue in delivery_info. Only that object is replaced, because
-- cjson.encode rounds large integers and turns [] into {}.
local function set_routing_key(message, task, queue)
  local delivery_info = task.properties.delivery_info
  if delivery_info.exchange == '' and delivery_info.routing_key == queue then return message end
  delivery_info.exchange, delivery_info.routing_key = '', queue
  -- A header may have the same name, so each candidate is verified.
  local key_end = 0
  for _ = 1, 8 do
    key_end = select(2, message:find('"delivery_info"', key_end + 1, true))
    if not key_end then return nil end
    local object_end = key_end
    for _ = 1, 8 do
      object_end = message:find('}', object_end + 1, true)
      if not object_end then break end
      if decode_object('{"delivery_info"' .. message:sub(key_end + 1, object_end) .. '}') then
        local copy = message:sub(1, key_end) .. ':' .. cjson.encode(delivery_info) .. message:sub(object_end + 1)
        local copied_task = decode_task(copy)
        local route = copied_task and copied_task.properties.delivery_info
        if route and route.exchange == '' and route.routing_key == queue then return copy end
        break
      end
    end
  end
end

local function route_message(message)
  if #ARGV == 2 then return KEYS[2], message end
  local body_length, envelope = split_body(message)
  local task = decode_task(envelope)
  if not task then return KEYS[2], message end
  local origin = task.headers['workerpool-queue']
  for index = 3, #ARGV do
    if ARGV[index] == origin or type(origin) ~= 'string' then
      local copy = set_routing_key(envelope, task, ARGV[index])
      if not copy then break end
      if body_length > 0 then copy = message:sub(1, #BODY_PREFIX + body_length) .. copy:sub(#BODY_PREFIX + 1) end
      return KEYS[index - 1], copy
    end
  end
  return KEYS[1], message
end

-- Without LREM, each run would leave a duplicate.
if redis.acl_check_cmd and not redis.acl_check_cmd('LREM', KEYS[1], '-1', '') then
  return redis.error_reply('NOPERM LREM')
end

local moved, rotated, bytes = 0, 0, 0
local limit = math.min(tonumber(ARGV[1]), redis.call('LLEN', KEYS[1]))
while moved + rotated < limit and moved < tonumber(ARGV[2]) and bytes < 1048576 do
  local message = redis.call('LINDEX', KEYS[1], -1)
  local destination, copy = route_message(message)
  -- An error undoes nothing, so the copy comes first.
  local reply = redis.pcall('LPUSH', destination, copy)
  if type(reply) == 'table' then
    -- The next call reports the error, so that these counts are not lost.
    if moved + rotated > 0 then break end
    return reply
  end
  redis.call('LREM', KEYS[1], -1, message)
  if destination == KEYS[1] then rotated = rotated + 1 else moved = moved + 1 end
  bytes = bytes + #message
end
return {moved, rotated}
