-- The ways into a script. Each runs its top level first, so that its locals start afresh.

local top_level, globals = ...

return {
	define = function(name)
		top_level()
		return globals[name]
	end,

	on_enqueue = function(headers, queue, payload_size)
		top_level()
		return globals.on_enqueue({ headers = headers, queue = queue, payload_size = payload_size })
	end,

	on_failure = function(headers, id, queue, attempts, reason, error)
		top_level()
		return globals.on_failure({
			headers = headers,
			id = id,
			queue = queue,
			attempts = attempts,
			reason = reason,
			error = error,
		})
	end,
}
