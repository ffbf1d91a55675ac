-- Builds a script's globals: a frozen library, in which no function runs long between two
-- interrupts. Each function written here is itself interrupted when it calls or returns.

local get, caught, fresh_seed, max_search_steps = ...

local error, pcall, tostring, type = error, pcall, tostring, type
local globals = {}

-- A search compares each byte of the text with up to the whole pattern, uninterrupted.
for _, name in { "find", "gmatch", "gsub", "match", "split" } do
	local search = string[name]
	string[name] = function(text, pattern, ...)
		if type(text) == "string" then
			local size = if type(pattern) == "string" then #pattern else 1
			if size > 1 and #text * size > max_search_steps then
				error(
					`string.{name}: a {size}-byte pattern is too long for {#text} bytes of text; `
						.. `the two lengths may multiply to {max_search_steps}`,
					0
				)
			end
		end
		return search(text, pattern, ...)
	end
end

-- These can loop in C over a range that memory does not bound, or over a C callback.
table.move, table.foreach, table.foreachi = nil, nil, nil

-- The rest take time in proportion to a table that fits in memory. As a metamethod, though, one
-- could be called for each element that another visits, so put an interrupt around each.
for name, builtin in table.clone(table) do
	table[name] = function(...)
		return builtin(...)
	end
end

-- Comparing two strings takes time in proportion to their length, so interrupt each comparison.
local sort = table.sort
local function ascending(a, b)
	return a < b
end
function table.sort(list, before)
	if before == nil then
		sort(list, ascending)
	elseif type(before) == "function" then
		sort(list, function(a, b)
			return before(a, b)
		end)
	else
		sort(list, before)
	end
end

-- The generator is seeded anew in each call that uses it. The mark is cleared with the globals.
local random, randomseed, SEEDED = math.random, math.randomseed, {}
function math.randomseed(...)
	randomseed(...)
	globals[SEEDED] = true
end
function math.random(...)
	if not globals[SEEDED] then
		math.randomseed(fresh_seed())
	end
	return random(...)
end

-- Every caught error passes through `caught`, which stops a script that ran out of memory.
local function screen(ok, ...)
	if ok then
		return true, ...
	end
	return false, caught((...))
end
local function screened_pcall(...)
	return screen(pcall(...))
end

local function handle(handler, ok, ...)
	if ok then
		return true, ...
	end
	local _, result = screened_pcall(handler, ...)
	return false, result
end
local function screened_xpcall(body, handler, ...)
	if type(handler) ~= "function" then
		error("invalid argument #2 to 'xpcall' (function expected)", 0)
	end
	return handle(handler, screened_pcall(body, ...))
end

local library = {
	_VERSION = _VERSION,
	assert = assert,
	error = error,
	fila = { get = get },
	getmetatable = getmetatable,
	ipairs = ipairs,
	math = math,
	next = next,
	pairs = pairs,
	pcall = screened_pcall,
	rawequal = rawequal,
	rawget = rawget,
	rawlen = rawlen,
	rawset = rawset,
	select = select,
	setmetatable = setmetatable,
	string = string,
	table = table,
	tonumber = tonumber,
	tostring = tostring,
	type = type,
	typeof = typeof,
	unpack = table.unpack,
	utf8 = utf8,
	xpcall = screened_xpcall,
}

local freeze = table.freeze
for _, value in library do
	if type(value) == "table" then
		freeze(value)
	end
end
freeze(getmetatable(""))

return setmetatable(globals, { __index = freeze(library) })
