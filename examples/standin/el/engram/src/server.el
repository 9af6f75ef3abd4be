// The stand-in engram. The runtime serves the graph; this program adds routes to it.
import "version.el"

let greeting = "Hello from the stand-in"

route "/api/version" greeting version
