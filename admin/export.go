package admin

import (
	"context"
	"encoding/json"
	"fmt"
)

// Export returns a parked message as a JSON file for inboxtest's DeliverFixture. The file expects the
// message to be applied, and holds its key, headers, payload and last error.
func (a *Admin) Export(ctx context.Context, ref string) (file []byte, err error) {
	err = a.read(ctx, "export "+ref, func(s *session) error {
		c, err := oneCase(s, ref)
		if err != nil {
			return err
		}
		if c.Kind != KindParked {
			return invalidf("%s is %s; only a parked message can be exported", ref, tableOf(c.Kind).noun)
		}
		fixture, err := s.inbox().Fixture(s.ctx, s.tx, mustRef(ref).number(0))
		if err != nil {
			return err
		}
		if file, err = json.MarshalIndent(fixture, "", "  "); err != nil {
			return fmt.Errorf("encode it: %w", err)
		}
		file = append(file, '\n')
		return nil
	})
	return file, err
}
