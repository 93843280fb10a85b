package inbox

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/task"
)

type loggerKey struct{}

// Logging returns middleware that gives each handler a [Logger] made from log, which names the consumer and the
// message's id, topic, type, attempt, conversation and trace, but not its key or payload. Nil means slog.Default().
func Logging(log *slog.Logger) func(next Handler) Handler { return LoggingOf[*sqlx.Tx](log) }

// LoggingOf is [Logging] for package pgxinbox.
func LoggingOf[Tx any](log *slog.Logger) func(next HandlerOf[Tx]) HandlerOf[Tx] {
	return func(next HandlerOf[Tx]) HandlerOf[Tx] {
		return func(ctx context.Context, tx Tx, m Message) error {
			log := cmp.Or(log, slog.Default()).With("consumer", task.CauseOf(ctx).Consumer,
				"message_id", m.ID, "topic", m.Topic, "type", m.Type, "attempt", m.Attempt)
			if id := correlationOf(&m); id != m.ID {
				log = log.With("correlation_id", id)
			}
			if id := traceIDOf(&m.Record); id != "" {
				log = log.With("trace_id", id)
			}
			return next(context.WithValue(ctx, loggerKey{}, log), tx, m)
		}
	}
}

// Logger returns the logger that [Logging] made for a handler's context, or else slog.Default().
func Logger(ctx context.Context) *slog.Logger {
	log, _ := ctx.Value(loggerKey{}).(*slog.Logger)
	return cmp.Or(log, slog.Default())
}
