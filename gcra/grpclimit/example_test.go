package grpclimit_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/grpclimit"
	"github.com/cellproxy/cellproxy/gcra/httplimit"
)

func Example() {
	limit := httplimit.Middleware(gcra.New(gcra.NewMemory(), gcra.Per(1, time.Hour)))
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(grpclimit.Unary(limit)),
		grpc.ChainStreamInterceptor(grpclimit.Stream(limit)))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	for range 2 {
		_, err := grpc_health_v1.NewHealthClient(conn).Check(context.Background(), nil)
		fmt.Println(status.Code(err))
	}
	// Output:
	// OK
	// ResourceExhausted
}
