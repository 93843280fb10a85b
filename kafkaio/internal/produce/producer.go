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
	// txnID is empty for plain idempotence.
	txnID string
	// unfenceable means that a broker refused a batch for coming from a transactional id.
	unfenceable bool
}

// renewAfter is well inside the seven days after which Kafka forgets an idle transactional id.
const renewAfter = 12 * time.Hour

// errSuperseded ends the session's epoch for good.
var errSuperseded = errors.New("another producer has taken this outbox's transactional id (a relay that took over, or one on a copy of the database)")

var errClusterChanged = errors.New("the configured brokers have become another Kafka cluster")

func (p *producer) inItsCluster() bool { return p.pool.ClusterID() == p.cluster }

// begin takes a first epoch, under the outbox's transactional id if the cluster allows that.
func (p *producer) begin(ctx context.Context, outbox string) (fenced bool, _ error) {
	txnID := "postroom-" + outbox
	if p.unfenceable {
		txnID = ""
	}
	got, err := p.initProducer(ctx, txnID, noProducer)
	// An answer with an error code comes from a cluster that forbids the id or cannot keep it.
	if _, answered := errors.AsType[kafka.Error](err); answered && txnID != "" {
		txnID = ""
		got, err = p.initProducer(ctx, txnID, noProducer)
	}
	if err != nil {
		return false, err
	}
	got.serial = 1
	p.mu.Lock() // Routes may overlap
	defer p.mu.Unlock()
	p.current, p.takenAt, p.txnID, p.cluster = got, time.Now(), txnID, p.pool.ClusterID()
	return txnID != "", nil
}

// initProducer takes a new epoch. Given the last one, the coordinator refuses a producer that
// has been replaced, so a stale relay cannot take the id back.
func (p *producer) initProducer(ctx context.Context, txnID string, last batch.Producer) (epoch, error) {
	req := &initproducerid.Request{TransactionalID: txnID, TransactionTimeoutMs: 10_000, ProducerID: last.ID, ProducerEpoch: last.Epoch}
	var res *initproducerid.Response
	err := p.pool.RetryWhileMoving(ctx, func() (err error) {
		if res, err = p.askForEpoch(ctx, req); err != nil {
			return err
		}
		return broker.CodeError(res.ErrorCode)
	}, kafka.ConcurrentTransactions)
	if err != nil {
		return epoch{}, fmt.Errorf("get a producer id: %w", err)
	}
	return epoch{Producer: batch.Producer{ID: res.ProducerID, Epoch: res.ProducerEpoch}}, nil
}

func (p *producer) askForEpoch(ctx context.Context, req *initproducerid.Request) (*initproducerid.Response, error) {
	if req.TransactionalID == "" {
		return broker.AskAny[*initproducerid.Response](ctx, p.pool, req)
	}
	addr, err := p.pool.Coordinator(ctx, kafka.CoordinatorKeyTypeTransaction, req.TransactionalID)
	if err != nil {
		return nil, err
	}
	return broker.Ask[*initproducerid.Response](ctx, p.pool, addr, req)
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
	case p.txnID != "":
		next, err = p.initProducer(ctx, p.txnID, last.Producer)
	case last.Epoch < math.MaxInt16-1:
		// The id is this session's alone. Keeping it has the broker refuse a batch that was given up.
		next.Producer = batch.Producer{ID: last.ID, Epoch: last.Epoch + 1}
	default:
		next, err = p.initProducer(ctx, "", noProducer)
	}
	if superseded(err) || errors.Is(err, kafka.TransactionalIDAuthorizationFailed) || errors.Is(err, kafka.InvalidProducerIDMapping) {
		return epoch{}, fmt.Errorf("%w: %w", errSuperseded, err)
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

func superseded(err error) bool {
	return errors.Is(err, kafka.InvalidProducerEpoch) || errors.Is(err, kafka.ProducerFenced)
}

// giveUpFencing has the next begin use no transactional id, and reports whether the last one did.
func (p *producer) giveUpFencing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unfenceable = true
	return p.txnID != ""
}
