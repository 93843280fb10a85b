package kafkaio

import (
	"context"
	"net"

	"github.com/segmentio/kafka-go"
)

// transport returns a new kafka-go Transport whose connections have TLS and SASL in place.
// Send to c.addr(), and call CloseIdleConnections at the end.
func (c *Client) transport() *kafka.Transport {
	return &kafka.Transport{
		ClientID:    c.clientID,
		DialTimeout: c.timeout,
		Dial: func(ctx context.Context, _, addr string) (net.Conn, error) {
			cn, err := c.connect(ctx, addr)
			if err != nil {
				return nil, err
			}
			return cn.stream, nil
		},
	}
}

func (c *Client) addr() net.Addr { return kafka.TCP(c.brokers...) }
