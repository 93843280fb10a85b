package produce

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/initproducerid"

	"github.com/postroom/postroom/kafkaio/internal/batch"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// An epoch is a producer id with its epoch number. Its serial grows with each one that a session takes.
type epoch struct {
	batch.Producer
	serial int
}

// noProducer asks the coordinator for a new id.
var noProducer = batch.Producer{ID: -1, Epoch: -1}

// A producer hands out a session's epochs. They always come from Kafka: the database would
// repeat one after a restore, and the broker would then drop new batches as duplicates.
type producer struct {
	pool *broker.Pool
	// renewing is held across a call to the coordinator; mu never is.
	renewing sync.Mutex
	mu       sync.Mutex
	current  epoch
	takenAt  time.Time
	// cluster gave out the id. In another, the same id may be another producer's.
	cluster string
	// txnID is the outbox's transactional id, and fenced is whether the current epoch is under it.
	txnID  string
	fenced bool
	// refusal is how a broker last refused a batch for coming from a transactional id. The id then rests for a while.
	refusal   error
	refusedAt time.Time
	rest      time.Duration
}

// renewAfter is well inside the seven days after which Kafka forgets an idle transactional id.
const renewAfter = 12 * time.Hour

// Each try at a refused id may cost an epoch, so its rest doubles from minRest to maxRest.
const minRest, maxRest = 10 * time.Second, 10 * time.Minute

// resting returns the refusal for which the transactional id is not to be used now, or nil.
func (p *producer) resting() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.refusedAt) < p.rest {
		return p.refusal
	}
	return nil
}

// These end the session's epoch for good.
var (
	errSuperseded     = errors.New("another producer has taken this outbox's transactional id (a relay that took over, or one on a copy of the database)")
	errIDLost         = errors.New("the cluster has forgotten or forbidden this outbox's transactional id")
	errClusterChanged = errors.New("the configured brokers have become another Kafka cluster")
)

func (p *producer) inItsCluster() bool { return p.pool.ClusterID() == p.cluster }

// begin takes a first epoch, under the outbox's transactional id if the cluster allows that.
func (p *producer) begin(ctx context.Context, outbox string) (bool, error) {
	txnID, got, fenced := "postroom-"+outbox, epoch{}, p.resting() == nil
	var err error
	if fenced {
		got, err = p.initProducer(ctx, txnID, noProducer)
		// An answer with an error code comes from a cluster that forbids the id, or cannot keep it for now.
		_, answered := errors.AsType[kafka.Error](err)
		fenced = !answered
	}
	if !fenced {
		got, err = p.initProducer(ctx, "", noProducer)
	}
	if err != nil {
		return false, err
	}
	got.serial = 1
	p.mu.Lock() // Routes may overlap
	defer p.mu.Unlock()
	p.current, p.takenAt, p.txnID, p.fenced, p.cluster = got, time.Now(), txnID, fenced, p.pool.ClusterID()
	return fenced, nil
}

// fence makes one try at the transactional id that begin had to do without. Each partition then moves to the new
// producer id with its next batch, and repeats an unacknowledged one under the old.
func (p *producer) fence(ctx context.Context) error {
	p.mu.Lock()
	fenced := p.fenced
	p.mu.Unlock()
	if refusal := p.resting(); refusal != nil {
		return fmt.Errorf("a broker refused a batch from the transactional id %s, which will be tried again later: %w", p.txnID, refusal)
	}
	if fenced {
		return nil
	}
	next, err := p.askForEpoch(ctx, p.txnID, noProducer)
	if err != nil {
		return fmt.Errorf("take the transactional id %s: %w", p.txnID, broker.Advise(err))
	}
	p.renewing.Lock()
	defer p.renewing.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	next.serial = p.current.serial + 1
	p.current, p.takenAt, p.fenced = next, time.Now(), true
	return nil
}

// initProducer takes a new epoch. Given the last one, the coordinator refuses a producer that
// has been replaced, so a stale relay cannot take the id back.
func (p *producer) initProducer(ctx context.Context, txnID string, last batch.Producer) (got epoch, _ error) {
	err := p.pool.RetryWhileMoving(ctx, func() (err error) {
		got, err = p.askForEpoch(ctx, txnID, last)
		return err
	})
	if err != nil {
		return epoch{}, fmt.Errorf("get a producer id: %w", broker.Advise(err))
	}
	return got, nil
}

func (p *producer) askForEpoch(ctx context.Context, txnID string, last batch.Producer) (_ epoch, err error) {
	req := &initproducerid.Request{TransactionalID: txnID, TransactionTimeoutMs: 10_000, ProducerID: last.ID, ProducerEpoch: last.Epoch}
	var (
		res  *initproducerid.Response
		addr string
	)
	if txnID == "" {
		res, err = broker.AskAny[*initproducerid.Response](ctx, p.pool, req)
	} else if addr, err = p.pool.Coordinator(ctx, kafka.CoordinatorKeyTypeTransaction, txnID); err == nil {
		res, err = broker.Ask[*initproducerid.Response](ctx, p.pool, addr, req)
	}
	if err != nil {
		return epoch{}, err
	}
	return epoch{Producer: batch.Producer{ID: res.ProducerID, Epoch: res.ProducerEpoch}}, broker.CodeError(res.ErrorCode)
}

func (p *producer) epoch() (current epoch, old bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current, time.Since(p.takenAt) > renewAfter
}

// epochAfter returns an epoch newer than used, taking one if need be.
func (p *producer) epochAfter(ctx context.Context, used epoch) (epoch, error) {
	if current, _ := p.epoch(); current.serial > used.serial {
		return current, nil
	}
	p.renewing.Lock()
	defer p.renewing.Unlock()
	last, _ := p.epoch()
	if last.serial > used.serial {
		return last, nil
	}
	var (
		next epoch
		err  error
	)
	switch {
	case p.fenced:
		next, err = p.initProducer(ctx, p.txnID, last.Producer)
	case last.Epoch < math.MaxInt16-1:
		// The id is this session's alone. Keeping it has the broker refuse a batch that was given up.
		next.Producer = batch.Producer{ID: last.ID, Epoch: last.Epoch + 1}
	default:
		next, err = p.initProducer(ctx, "", noProducer)
	}
	switch broker.RemedyFor(err) { //nolint:exhaustive // the others may pass within the epoch
	case broker.Yield:
		return epoch{}, fmt.Errorf("%w: %w", errSuperseded, err)
	case broker.NoTransactionalID:
		return epoch{}, fmt.Errorf("%w: %w", errIDLost, err)
	}
	if err != nil {
		return epoch{}, err
	}
	next.serial = last.serial + 1
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current, p.takenAt = next, time.Now()
	return next, nil
}

// giveUpFencing has epochs use no transactional id for a while, and reports whether this one does.
func (p *producer) giveUpFencing(refusal error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if since := time.Since(p.refusedAt); p.fenced && since >= p.rest {
		if since > 2*maxRest { // it has worked in between
			p.rest = 0
		}
		p.refusal, p.refusedAt, p.rest = refusal, time.Now(), min(max(2*p.rest, minRest), maxRest)
	}
	return p.fenced
}
