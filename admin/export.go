package admin

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/postroom/postroom/internal/state"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/session"
)

// Export returns a parked message as a JSON file for inboxtest's DeliverFixture. The file expects the
// message to be applied, and holds its key, headers, payload and last error.
func (a *Admin) Export(ctx context.Context, ref string) (file []byte, err error) {
	err = a.read(ctx, "export "+ref, func(tx *session.Tx) error {
		row, err := findCase(tx, ref)
		if err != nil {
			return err
		}
		if row.Ref.Kind != state.KindParked {
			return invalidf("%s is %s; only a parked message can be exported", ref, row.Ref.Kind.Info().Noun)
		}
		fixture, err := inboxstore.New(tx.Schema).Fixture(tx.Ctx, tx.SQL, row.Ref.Number())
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
