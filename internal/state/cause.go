package state

import "strings"

// These phrases are stored in errors and heartbeats, where the operator's side looks for them.
const (
	// NoHandler is in the error of an undecodable dead letter that only lacks a handler.
	NoHandler = "no handler is registered"
	// Flooded ends a consumer's fault about a partition that is paused for old messages.
	Flooded = "is paused: its messages are older than what the inbox remembers, so a person must choose to skip or apply them"
	// KafkaSilent is in a consumer's fault if a broker could not be reached, or did not answer.
	KafkaSilent = "Kafka does not answer"
)

var causeWords = map[string]string{
	"net:certificate": "its certificate was not trusted",
	"net:address":     "the address is malformed",
	"net:dns":         "the host's name did not resolve",
	"net:dial":        "no connection could be made",
	"net:handshake":   "the TLS handshake failed",
	"net:timeout":     "no answer came in time",
	"net:cancelled":   "the request was cancelled",
	"net:broken":      "the connection broke",
	"sql:connection":  "the database connection broke",

	"not_applied":         "it did not take effect",
	"ambiguous":           "the answer left it open",
	"panic":               "the code panicked",
	"permanent":           "a permanent error",
	"unhandled":           "no handler",
	"attempts":            "no attempts were left",
	"time_limit":          "its time ran out",
	"deadline":            "its deadline passed",
	"budget":              "the retry budget was empty",
	"lease_expired":       "its worker went silent",
	"dedup_window_closed": "the target has stopped dropping repeats",
	"not_found":           "the target has no record of it",
	"history_lost":        "the database lost commits",
	"needs_person":        "the error needs review",
}

// Cause turns the code of a failure or of an operation's step, such as "net:broken" or "http:503", into words.
func Cause(code string) string {
	if words, found := causeWords[code]; found {
		return words
	}
	if status, found := strings.CutPrefix(code, "http:"); found {
		return "HTTP status " + status
	}
	if sqlState, found := strings.CutPrefix(code, "sql:"); found {
		return "SQLSTATE " + sqlState
	}
	return strings.ReplaceAll(code, "_", " ")
}
