-- Adds the orders `clients pause` and `clients resume` to HAProxy's socket.
local is_paused = false

core.register_action("hold", { "http-req" }, function()
    while is_paused do core.msleep(5) end
end)

for order, pauses in pairs({ pause = true, resume = false }) do
    core.register_cli({ "clients", order }, "clients " .. order, function(applet)
        is_paused = pauses
        applet:send("ok\n")
    end)
end
