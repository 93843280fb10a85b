package kafkaio

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// Config says how to reach a Kafka cluster. Only Brokers is required.
type Config struct {
	// Brokers are the addresses to ask first, as host:port. One entry may hold several, separated by
	// commas or spaces. The port defaults to 9092. A scheme is allowed: SSL:// and SASL_SSL://
	// turn TLS on.
	Brokers []string
	// ClientID names this client in the brokers' logs and quotas. Empty means "postroom".
	ClientID string
	// Timeout bounds connecting, and the wait for each answer. A connection that stays silent
	// for longer is dropped and another is made. Zero means 10s.
	Timeout time.Duration

	TLS  TLS
	SASL SASL
}

// A Client reaches one Kafka cluster. It is safe for concurrent use, and needs no closing:
// connections end with the Run or Consume that made them, or after a short idle time.
type Client struct {
	cluster *broker.Config
	shared  *broker.Pool // for one-off questions
}

// New checks cfg, reads its certificates once to check them too, and connects to nothing.
func New(cfg Config) (*Client, error) {
	cluster, err := cfg.cluster()
	if err != nil {
		return nil, fmt.Errorf("kafkaio: %w", err)
	}
	return &Client{cluster: cluster, shared: broker.NewPool(cluster)}, nil
}

func (cfg Config) cluster() (*broker.Config, error) {
	list, err := broker.ParseAddresses(cfg.Brokers)
	if err != nil {
		return nil, err
	}
	if cfg.Timeout < 0 {
		return nil, fmt.Errorf("the timeout is %v; give a positive one, or zero for the default", cfg.Timeout)
	}
	if len(cfg.ClientID) > maxClientID {
		return nil, fmt.Errorf("the client id has %d bytes; the limit is %d", len(cfg.ClientID), maxClientID)
	}
	c := &broker.Config{
		Addrs:    list.Addrs,
		ClientID: cmp.Or(cfg.ClientID, "postroom"),
		Timeout:  cmp.Or(cfg.Timeout, 10*time.Second),
	}
	if list.TLS || cfg.TLS.wanted() {
		c.TLS = cfg.TLS.load
		if _, err := c.TLS(""); err != nil {
			return nil, err
		}
	}
	if c.Login, err = cfg.SASL.login(); err != nil {
		return nil, err
	}
	if list.SASL && c.Login == nil {
		return nil, errors.New("the brokers' scheme asks for SASL; set a SASL mechanism and its credentials")
	}
	return c, nil
}

// maxClientID bounds a client id, in bytes.
const maxClientID = 255
