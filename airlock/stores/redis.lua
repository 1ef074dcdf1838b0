-- Every operation of the Redis store. `memory.py` is the same logic in Python.
--
-- KEYS[1] marks the store with its format and key. KEYS[2] holds the last reply on this
-- connection. ARGV[1] is JSON: the operation, the mark, the request's number, the host's time,
-- the deadline, and the operation's settings. The other keys and arguments are the operation's.
-- The reply is {status, the server's time, results...}.

local call, floor, never = redis.call, math.floor, math.huge
local operation, mark, serial, host_time, deadline, settings = unpack(cjson.decode(ARGV[1]))
local clock = call('TIME')
local server_time = clock[1] + clock[2] / 1e6
local now = host_time or server_time
-- A host's clock may run slow or stand still, while Redis expires keys by its own.
local grace = host_time and 3600 or 0.001

local function pack_time(time) return struct.pack('<d', time) end
local function unpack_time(packed) return (struct.unpack('<d', packed)) end

local function expire(key, time)
  if time - now > 1e12 then return call('PERSIST', key) end
  call('PEXPIRE', key, string.format('%d', math.max(time - now + grace, 0) * 1000 + 1))
end

-- Lists `member` in an index until `time`, and returns when the whole index expires.
local function enlist(index, member, time)
  call('ZREMRANGEBYSCORE', index, '-inf', now)
  call('ZADD', index, time == never and '+inf' or time, member)
  local last = tonumber(call('ZRANGE', index, -1, -1, 'WITHSCORES')[2])
  expire(index, last)
  return last
end

-- Amounts are four doubles of 15 decimal digits each, most significant first: exact. -------------

local BASE, ZERO = 1e15, string.rep('\0', 32)

local function combine(x, y, sign)
  local a, b, c, d = struct.unpack('<dddd', x)
  local e, f, g, h = struct.unpack('<dddd', y)
  d = d + sign * h
  c = c + sign * g + floor(d / BASE)
  b = b + sign * f + floor(c / BASE)
  return struct.pack('<dddd', a + sign * e + floor(b / BASE), b % BASE, c % BASE, d % BASE)
end
local function plus(x, y) return combine(x, y, 1) end
local function minus(x, y) return combine(x, y, -1) end
local function at_most(x, y) return struct.unpack('<d', minus(y, x)) >= 0 end

-- Each kind of claim has `wait` (nil if it can be granted now), `take` and `give_back`. ----------

local rate, budget, lease, swap = {}, {}, {}, {}

-- A list of the times at which hits end.
function rate.wait(claim)
  if claim.limit == 0 then return never end
  local deciding = call('LINDEX', claim.key, string.format('%d', -math.min(claim.limit, 2 ^ 53)))
  if deciding and unpack_time(deciding) > now then return unpack_time(deciding) - now end
end

function rate.take(claim)
  if call('RPUSH', claim.key, pack_time(now + claim.seconds)) % 8 == 0 then
    for _ = 1, 100 do
      local eighth = call('LINDEX', claim.key, 7)
      if not eighth or unpack_time(eighth) > now then break end
      call('LTRIM', claim.key, 8, -1)
    end
  end
  expire(claim.key, now + claim.seconds)
end

function rate.give_back(claim) call('RPOP', claim.key) end

-- A hash of `spent`, `cap`, `label`, and the slices numbered from `first` to `last`.
local function slice(key, n) return struct.unpack('<ddc32', call('HGET', key, n)) end
local function pack_slice(opened, ends, amount) return struct.pack('<dd', opened, ends) .. amount end

-- What is spent, and the numbers of the slices that are left once those that ended are dropped.
local function account(key)
  local spent, first, last = unpack(call('HMGET', key, 'spent', 'first', 'last'))
  if not spent then return ZERO, 1, 0 end
  first, last = tonumber(first), tonumber(last)
  while first <= last do
    local _, ends, amount = slice(key, first)
    if ends > now then break end
    call('HDEL', key, first)
    spent, first = minus(spent, amount), first + 1
    call('HSET', key, 'spent', spent, 'first', first)
  end
  return spent, first, last
end

function budget.wait(claim)
  local cap = claim[2]
  if cap == '' then return end
  local spent, first, last = account(claim.key)
  local after = combine(spent, claim[1], claim.sign)
  if at_most(after, cap) then return end
  for n = first, last do
    local _, ends, amount = slice(claim.key, n)
    after = minus(after, amount)
    if at_most(after, cap) then return ends - now end
  end
  return never
end

local function refund(key, amount)
  local spent, first, last = account(key)
  for n = last, first, -1 do
    local opened, ends, held = slice(key, n)
    local returned = at_most(amount, held) and amount or held
    spent, amount = minus(spent, returned), minus(amount, returned)
    call('HSET', key, 'spent', spent, n, pack_slice(opened, ends, minus(held, returned)))
    if amount == ZERO then return end
  end
end

function budget.take(claim)
  local key, amount, cap, label = claim.key, unpack(claim)
  if claim.sign < 0 then return refund(key, amount) end
  local seconds = claim.seconds or never
  local width = seconds / claim.slices
  local spent, first, last = account(key)
  local opened, ends, held = -never, never, ZERO
  if first <= last then opened, ends, held = slice(key, last) end
  local fresh = now - opened >= width
  if fresh then opened, held, last = now, ZERO, last + 1 end
  call('HSET', key, 'spent', plus(spent, amount), 'first', first, 'last', last, 'label', label,
    last, pack_slice(opened, now + seconds, plus(held, amount)))
  if cap ~= '' then call('HSET', key, 'cap', cap) end
  expire(key, now + seconds)
  -- Listed for as long as this slice could last, which spares most calls the work.
  if fresh or ends + width < now + seconds then
    enlist(claim.indexes, claim.index, enlist(claim.index, key, now + seconds + 2 * width))
  end
end

function budget.give_back(claim)
  if claim.sign > 0 then refund(claim.key, claim[1]) end
end

-- Holders, each scored by the server's time at which it is taken for dead.
function lease.wait(claim)
  call('ZREMRANGEBYSCORE', claim.key, '-inf', server_time)
  if call('ZCARD', claim.key) >= claim.limit then return never end
end

local function hold(claim, condition)
  call('ZADD', claim.key, condition, server_time + claim.seconds, claim.holder)
  local milliseconds = math.ceil(claim.seconds * 1000)
  if call('PTTL', claim.key) < milliseconds then call('PEXPIRE', claim.key, milliseconds) end
end
function lease.take(claim) hold(claim, 'CH') end
function lease.renew(claim) hold(claim, 'XX') end
function lease.give_back(claim) call('ZREM', claim.key, claim.holder) end

-- The time at which a record expires, then its sealed value. Empty stands for no record.
local function read(key)
  local record = call('GET', key)
  return record and unpack_time(record) > now and record:sub(9) or ''
end

local function write(claim, value)
  if value == '' then
    call('DEL', claim.key)
    return call('ZREM', claim.index, claim.key)
  end
  local expires = now + (claim.seconds or never)
  call('SET', claim.key, pack_time(expires) .. value)
  expire(claim.key, expires)
  enlist(claim.index, claim.key, expires)
end

function swap.wait(claim) if read(claim.key) ~= claim[1] then return never end end
function swap.take(claim) write(claim, claim[2]) end
function swap.give_back(claim) if read(claim.key) == claim[2] then write(claim, claim[1]) end end

-- The operations. --------------------------------------------------------------------------------

local KINDS = { rate = rate, budget = budget, lease = lease, swap = swap }
local KEY_NAMES = { 'key', 'index', 'indexes' }

-- Hands each claim in the settings its share of the keys and arguments.
local function claims()
  local key, argument = 2, 1
  for _, claim in ipairs(settings) do
    for i = 1, claim.keys do claim[KEY_NAMES[i]] = KEYS[key + i] end
    for i = 1, claim.values do claim[i] = ARGV[argument + i] end
    key, argument = key + claim.keys, argument + claim.values
  end
  return settings
end

local function each(action, list)
  for _, claim in ipairs(list) do KINDS[claim.kind][action](claim) end
  return {}
end

local reads, writes = {}, {}

function reads.check()
  for position, claim in ipairs(claims()) do
    local wait = KINDS[claim.kind].wait(claim)
    if wait then return { position - 1, string.format('%.17g', wait) } end
  end
  return {}
end

function writes.reserve()
  local shortfall = reads.check()
  return shortfall[1] and shortfall or each('take', settings)
end

function writes.release() return each('give_back', claims()) end
function writes.renew() return each('renew', claims()) end

function reads.accounts()
  local found = {}
  for i = 3, #KEYS do
    local spent, first, last = account(KEYS[i])
    found[i - 2] = first <= last and { spent, unpack(call('HMGET', KEYS[i], 'label', 'cap')) }
  end
  return found
end

function reads.records()
  local found = {}
  for i = 3, #KEYS do found[i - 2] = read(KEYS[i]) end
  return found
end

-- A bag is a hash of its items, whose field '' holds its expiry and its count of writes, and a
-- sorted set of their names, scored by that count.
local function bag_writes()
  local header = call('HGET', KEYS[3], '')
  if not header then return end
  local expires, count = struct.unpack('<dd', header)
  return expires > now and count or nil
end

local BATCH = 1000 -- `unpack` takes a few thousand values at most

function writes.remember()
  local items, order, count = KEYS[3], KEYS[4], bag_writes()
  if not count then
    call('UNLINK', items, order)
    count = 0
  end
  for start = 2, #ARGV, 2 * BATCH do
    local stop, scored = math.min(start + 2 * BATCH - 1, #ARGV), {}
    for i = start, stop, 2 do
      count = count + 1
      scored[i - start + 1], scored[i - start + 2] = string.format('%d', count), ARGV[i]
    end
    call('HSET', items, unpack(ARGV, start, stop))
    call('ZADD', order, unpack(scored))
  end
  local dropped = math.max(call('ZCARD', order) - settings.capacity, 0)
  for left = dropped, 1, -BATCH do
    local last = math.min(left, BATCH) - 1
    call('HDEL', items, unpack(call('ZRANGE', order, 0, last)))
    call('ZREMRANGEBYRANK', order, 0, last)
  end
  call('HSET', items, '', struct.pack('<dd', now + settings.seconds, count))
  expire(items, now + settings.seconds)
  expire(order, now + settings.seconds)
  return { dropped }
end

function reads.recall()
  local found, alive = {}, bag_writes()
  for i = 2, #ARGV do found[i - 1] = alive and call('HGET', KEYS[3], ARGV[i]) or false end
  return found
end

local function reply(status, results) return { status, string.format('%.6f', server_time), results } end

local found_mark, last_reply = unpack(call('MGET', KEYS[1], KEYS[2]))
if not found_mark then call('SET', KEYS[1], mark) end
if found_mark and found_mark ~= mark then return reply('unsuitable', { found_mark }) end
if reads[operation] then return reply('ok', reads[operation]()) end

-- A request that is sent again, because its reply was lost, is not done again.
if last_reply then
  local last_serial, results = cmsgpack.unpack(last_reply)
  if last_serial == serial then return reply('ok', results) end
  if last_serial > serial then return reply('late', {}) end
end
-- Its sender has given up and refused the call, as happens when this server was frozen.
if deadline and server_time > deadline then return reply('late', {}) end
local results = writes[operation]()
call('SET', KEYS[2], cmsgpack.pack(serial, results), 'EX', 60)
return reply('ok', results)
