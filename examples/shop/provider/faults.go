package provider

import (
	"hash/fnv"
	"math/rand/v2"
)

// A Fault is what goes wrong with one request for a charge.
type Fault int

// The faults.
const (
	None         Fault = iota
	DropBefore         // the connection is cut, and nothing is charged
	DropAfter          // the card is charged, and the connection is cut
	HangBefore         // no answer comes, and nothing is charged
	HangAfter          // the card is charged, and no answer comes
	ChargeLate         // the connection is cut; the card is charged Config.Delay later, and lookups miss it until then
	RateLimited        // 429, with Config.RetryAfter
	Unavailable        // 503 with Retry-After, which says that nothing was done
	ErrorBefore        // 500, and nothing is charged
	ErrorAfter         // the card is charged, and the answer is 500
	Unauthorized       // 401
	Decline            // 402: the card is declined
	Accept             // 202; the card is charged Config.Delay later
)

// Faults chooses the fault of the nth request, from 0, for a key.
type Faults func(key string, n int) Fault

// Script gives each key's requests these faults in turn, and then none.
func Script(faults ...Fault) Faults {
	return func(_ string, n int) Fault {
		if n < len(faults) {
			return faults[n]
		}
		return None
	}
}

// Random gives the share rate of requests one of faults. The choice depends only on the seed,
// the key and n, so a run can be replayed whatever the order of its requests.
func Random(seed uint64, rate float64, faults ...Fault) Faults {
	return func(key string, n int) Fault {
		h := fnv.New64a()
		h.Write([]byte(key))
		r := rand.New(rand.NewPCG(seed+uint64(n)<<32, h.Sum64()))
		if len(faults) == 0 || r.Float64() >= rate {
			return None
		}
		return faults[r.IntN(len(faults))]
	}
}
