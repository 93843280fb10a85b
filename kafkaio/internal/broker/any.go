package broker

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"
)

// avoidSilentFor is how long a broker that left a question unanswered is asked only as a last resort.
const avoidSilentFor = 10 * time.Second

// hedgeAfter is how long one broker has to answer a question before the next is asked as well.
func (p *Pool) hedgeAfter() time.Duration { return min(time.Second, p.cfg.Timeout/4) }

// AskAny puts a read-only question to one broker after another, and returns the first answer.
// A frozen broker delays it by a second, not by the timeout.
func AskAny[R protocol.Message](ctx context.Context, p *Pool, req protocol.Message) (none R, _ error) {
	turn, err := p.await(ctx, p.askingAny, "the brokers")
	if err != nil {
		return none, err
	}
	defer turn.End()
	return firstAnswer(ctx, p, p.candidates(), func(ctx context.Context, addr string) (R, error) { return Ask[R](ctx, p, addr, req) })
}

func firstAnswer[R any](ctx context.Context, p *Pool, addrs []string, ask func(context.Context, string) (R, error)) (R, error) {
	type answer struct {
		addr string
		res  R
		err  error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	answers := make(chan answer, len(addrs)+1)
	failed := answer{err: errors.New("no broker is left to ask")}
	begun, kept := time.Now(), len(addrs) > 0 && p.hasIdle(addrs[0])
	for asked, heard := 0, 0; heard < len(addrs); {
		var hedge <-chan time.Time
		if asked < len(addrs) {
			addr := addrs[asked]
			asked++
			asking.Go(func() {
				started := time.Now()
				res, err := ask(ctx, addr)
				p.noteSilence(addr, err != nil && time.Since(started) >= p.hedgeAfter())
				answers <- answer{addr, res, err}
			})
			hedge = time.After(p.hedgeAfter())
		}
		select {
		case <-hedge:
			if p.DropQuietSince(begun); kept { // the connection may be at fault, and not the broker
				addrs, kept = append(slices.Clip(addrs), addrs[0]), false
			}
		case a := <-answers:
			if a.err == nil {
				return a.res, nil
			}
			// The same fault gives the same error, whatever the order of asking.
			if heard++; heard == 1 || a.addr < failed.addr {
				failed = a
			}
		}
	}
	return failed.res, failed.err
}

func (p *Pool) noteSilence(addr string, silent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.silent, func(a string, at time.Time) bool { return a == addr || time.Since(at) > avoidSilentFor })
	if silent {
		p.silent[addr] = time.Now()
	}
}

func (p *Pool) isSilent(addr string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.silent[addr]) < avoidSilentFor
}

// candidates lists every broker that we know of: first the one whose metadata was last believed, then the cluster's
// other members, then configured addresses that it does not name, and last those that were silent.
func (p *Pool) candidates() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	rank := func(addr string) int {
		switch {
		case time.Since(p.silent[addr]) < avoidSilentFor:
			return 3
		case addr == p.last:
			return 0
		case slices.Contains(p.known, addr):
			return 1
		}
		return 2
	}
	addrs := shuffled(slices.Concat(p.cfg.Addrs, p.known))
	slices.SortStableFunc(addrs, func(a, b string) int { return rank(a) - rank(b) })
	return addrs
}

// shuffled returns each of addrs once, in a random order.
func shuffled(addrs []string) []string {
	addrs = slices.Compact(slices.Sorted(slices.Values(addrs)))
	rand.Shuffle(len(addrs), func(i, j int) { addrs[i], addrs[j] = addrs[j], addrs[i] })
	return addrs
}
