package pipeline

import (
	"context"
	"log/slog"
	"os"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/kafkaio"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/pgio"
)

// OnPgio carries out the plan with the outbox, and the inbox in its default form.
func OnPgio(ctx context.Context, p Plan) (Result, error) {
	connector, err := pgio.NewConnector(p.URL, pgio.Config{})
	if err != nil {
		return Result{}, err
	}
	producing, consuming := connector.Open(), connector.Open()
	defer producing.Close()
	defer consuming.Close()
	box, err := outbox.New(outbox.Config{Schema: p.Schema})
	if err != nil {
		return Result{}, err
	}
	order, effect := p.OrderSQL(), p.EffectSQL()
	return p.Run(ctx, Service{
		Write: func(ctx context.Context, n int) error {
			tx, err := producing.BeginTxx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			if _, err := tx.ExecContext(ctx, order, n%p.Keys, n); err != nil {
				return err
			}
			if err := box.Enqueue(ctx, tx, p.OutboxMessage(n)); err != nil {
				return err
			}
			return tx.Commit()
		},
		Consume: func(ctx context.Context, handled func()) error {
			in, err := inbox.New(consuming, "bench", p.InboxConfig())
			if err != nil {
				return err
			}
			in.Handle(inbox.Route{Topic: p.Topic}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
				defer handled()
				n, sent := Head(m.Payload)
				_, err := tx.ExecContext(ctx, effect, n, sent)
				return err
			})
			return p.RunInbox(ctx, in.Run)
		},
		Committed: func(ctx context.Context) (n int, err error) {
			err = producing.GetContext(ctx, &n, `SELECT count(*) FROM `+p.AppSchema+`.effect`)
			return n, err
		},
	})
}

// OutboxMessage is [Plan.Message] for the outbox.
func (p Plan) OutboxMessage(n int) outbox.Message {
	key, payload := p.Message(n)
	return outbox.Message{Topic: p.Topic, Type: p.Type, Key: key, Payload: payload}
}

// InboxConfig has the defaults, and logs only errors.
func (p Plan) InboxConfig() inbox.Config {
	return inbox.Config{Schema: p.Schema, Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))}
}

// RunInbox gives an inbox's Run the plan's source.
func (p Plan) RunInbox(ctx context.Context, run func(context.Context, inbox.Source) error) error {
	client, err := kafkaio.New(kafkaio.Config{Brokers: []string{p.Broker}})
	if err != nil {
		return err
	}
	return run(ctx, client.Source(kafkaio.SourceConfig{Group: p.Group}))
}
