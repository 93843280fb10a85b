package wait

import (
	"context"
	"time"
)

// TestSlack is longer than a busy machine stalls.
const TestSlack = 3 * time.Second

type slackKey struct{}

// Brief returns the limit for a step that is given up soon because Postroom can do without it, such as the last counts at a stop.
// That is d, unless a test has added slack to ctx.
func Brief(ctx context.Context, d time.Duration) time.Duration {
	slack, _ := ctx.Value(slackKey{}).(time.Duration)
	return d + slack
}

// WithSlack lengthens each [Brief] limit under ctx by slack, so that a test can count on those steps on a busy machine.
// Zero restores the limits, for a test that waits for one to run out.
func WithSlack(ctx context.Context, slack time.Duration) context.Context {
	return context.WithValue(ctx, slackKey{}, slack)
}
