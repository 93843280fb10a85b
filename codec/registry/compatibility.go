package registry

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/sr"
)

// Compatibility returns the rule that applies to a subject, which need not exist, such as "BACKWARD" or "FULL_TRANSITIVE".
func (c *Client) Compatibility(ctx context.Context, subject string) (string, error) {
	rule := func(subject string) (string, error) {
		return ask(ctx, c, func(ctx context.Context) (string, error) {
			result := c.api.Compatibility(sr.WithParams(ctx, sr.DefaultToGlobal), subject)[0]
			return result.Level.String(), result.Err
		})
	}
	level, err := rule(subject)
	if isAbsent(err) || errors.Is(err, errNoSuchCall) { // an older registry does not fall back by itself
		return rule(sr.GlobalSubject)
	}
	return level, err
}
