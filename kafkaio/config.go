package kafkaio

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Config says how to reach a Kafka cluster. Only Brokers is required.
type Config struct {
	// Brokers are the addresses to ask first, as host:port. One entry may hold several, apart by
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
	brokers  []string
	clientID string
	timeout  time.Duration
	tls      *TLS  // nil for plain text
	sasl     *SASL // nil for no login
	shared   *pool // for one-off questions
}

// New checks cfg, reads its certificates once to check them too, and connects to nothing.
func New(cfg Config) (*Client, error) {
	c, err := newClient(cfg)
	if err != nil {
		return nil, fmt.Errorf("kafkaio: %w", err)
	}
	return c, nil
}

func newClient(cfg Config) (*Client, error) {
	list, err := parseBrokers(cfg.Brokers)
	if err != nil {
		return nil, err
	}
	if cfg.Timeout < 0 {
		return nil, fmt.Errorf("the timeout is %v; give a positive one, or zero for the default", cfg.Timeout)
	}
	if len(cfg.ClientID) > maxName {
		return nil, fmt.Errorf("the client id has %d bytes; the limit is %d", len(cfg.ClientID), maxName)
	}
	c := &Client{
		brokers:  list.addrs,
		clientID: cmp.Or(cfg.ClientID, "postroom"),
		timeout:  cmp.Or(cfg.Timeout, 10*time.Second),
	}
	if list.tls || cfg.TLS.wanted() {
		c.tls = &cfg.TLS
		if _, err := c.tls.load(""); err != nil {
			return nil, err
		}
	}
	if c.sasl, err = cfg.SASL.checked(); err != nil {
		return nil, err
	}
	if list.sasl && c.sasl == nil {
		return nil, errors.New("the brokers' scheme asks for SASL; set a SASL mechanism and its credentials")
	}
	c.shared = c.newPool()
	return c, nil
}

// maxName bounds a client id and a group id, in bytes.
const maxName = 255

type brokerList struct {
	addrs     []string
	tls, sasl bool // asked for by a scheme
}

// parseBrokers accepts the forms in which consoles and configuration files give a bootstrap list.
// Its errors quote nothing, because what was pasted may hold a password.
func parseBrokers(entries []string) (brokerList, error) {
	var list brokerList
	plain := false
	joined := strings.TrimSpace(strings.Join(entries, ","))
	joined = strings.TrimPrefix(joined, "bootstrap.servers=")
	if strings.Contains(joined, "@") {
		return list, errors.New("a broker address holds credentials; give host:port alone, and the login in the SASL settings")
	}
	fields := strings.FieldsFunc(joined, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`,;"'`, r)
	})
	for _, field := range fields {
		if field == "[" || field == "]" { // around a JSON or YAML list of quoted addresses
			continue
		}
		n := len(list.addrs) + 1
		if scheme, rest, ok := strings.Cut(field, "://"); ok {
			switch strings.ToLower(scheme) {
			case "kafka", "tcp":
			case "plaintext":
				plain = true
			case "sasl_plaintext":
				plain, list.sasl = true, true
			case "ssl", "tls", "kafka+ssl", "kafkas":
				list.tls = true
			case "sasl_ssl":
				list.tls, list.sasl = true, true
			default:
				return list, fmt.Errorf("broker address %d has an unknown scheme; give host:port, alone or after PLAINTEXT://, SSL://, SASL_PLAINTEXT:// or SASL_SSL://", n)
			}
			field = rest
		}
		addr, ok := hostPort(strings.TrimSuffix(field, "/"))
		if !ok {
			return list, fmt.Errorf("broker address %d is not host:port with a port from 1 to 65535", n)
		}
		list.addrs = append(list.addrs, addr)
	}
	if len(list.addrs) == 0 {
		return list, errors.New("no brokers are set; give at least one as host:port")
	}
	if plain && list.tls {
		return list, errors.New("the broker addresses mix TLS and plain-text schemes; list the addresses of one listener")
	}
	return list, nil
}

func hostPort(s string) (string, bool) {
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host, port = s, "9092"
		if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
			host = s[1 : len(s)-1]
		}
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" {
		return "", false
	}
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_", r)
	}
	ip, zone, _ := strings.Cut(host, "%")
	if strings.ContainsFunc(host, odd) && (net.ParseIP(ip) == nil || strings.ContainsFunc(zone, odd)) {
		return "", false
	}
	return net.JoinHostPort(host, port), true
}
