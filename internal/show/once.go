package show

// What an approval for one credential gives. The CA cannot tell whether a session uses a broker, so approvers see both.
const (
	OnceWithBroker    = "Through a broker, the one credential serves one request, login or connection."
	OnceWithoutBroker = "An agent that holds the credential itself can use it any number of times until it expires."
)
