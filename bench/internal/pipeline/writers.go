package pipeline

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Writers is how many business transactions run at once.
const Writers = 16

// Paced calls write for the numbers from first up to end, at rate a second, on the usual number of
// writers. Each call falls at a random moment of its slot, so that it keeps no step with a poll.
func Paced(ctx context.Context, rate float64, first, end int, write func(ctx context.Context, n int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	due := make(chan int)
	for range Writers {
		group.Go(func() error {
			for n := range due {
				if err := write(ctx, n); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer close(due)
		start, jitter := time.Now(), rand.New(rand.NewPCG(1, 1))
		for n := first; n < end; n++ {
			time.Sleep(time.Until(start.Add(time.Duration((float64(n-first) + jitter.Float64()) / rate * 1e9))))
			select {
			case due <- n:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	return group.Wait()
}

// FlatOut has each writer call write for d, with numbers drawn from next.
func FlatOut(ctx context.Context, writers int, d time.Duration, next *atomic.Int64, write func(ctx context.Context, n int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	end := time.Now().Add(d)
	for range writers {
		group.Go(func() error {
			for time.Now().Before(end) {
				if err := write(ctx, int(next.Add(1)-1)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
