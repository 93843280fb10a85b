package devserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// reserved holds the UDP port of each number that [FreePort] gave, until this program ends. So no other program that
// calls it gets that number, even while the server is still starting, or is down for a restart.
var reserved sync.Map

// FreePort returns a loopback port that is free now. It lies below the range that the kernel
// gives to outgoing connections, so that it stays free while its server restarts.
func FreePort() (int, error) {
	var err error
	for range 200 {
		port := 20000 + rand.IntN(12000)
		if err = reserve(port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

func reserve(port int) error {
	marker, err := net.ListenPacket("udp", Loopback(port))
	if err != nil {
		return err
	}
	if err := tryPort(port); err != nil {
		_ = marker.Close()
		return err
	}
	reserved.Store(port, marker)
	return nil
}

func tryPort(port int) error {
	l, err := net.Listen("tcp", Loopback(port))
	if err != nil {
		return err
	}
	return l.Close()
}

// Loopback returns the address of a local port.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
