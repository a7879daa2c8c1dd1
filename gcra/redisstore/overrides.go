package redisstore

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// withConn is an override.Redis.
func (r *router) withConn(ctx context.Context, key string, use func(override.Conn) error) error {
	server, err := r.masterOf(ctx, key)
	if err != nil {
		return errorOf(err)
	}
	anyConn := func(args ...string) ([]string, error) { return ask(ctx, r.client.Process, key, args) }
	if server == nil {
		return use(anyConn)
	}
	conn := server.Conn()
	defer func() { _ = conn.Close() }() // which only gives it back to the pool
	process := conn.Process
	if db := server.Options().DB; db != 0 {
		process = inDatabase0(conn, db)
	}
	err = use(func(args ...string) ([]string, error) { return ask(ctx, process, key, args) })
	if cluster, ok := r.client.(*redis.ClusterClient); ok && err != nil {
		if rediserr.Misrouted(err) {
			cluster.ReloadState(ctx)
			return use(anyConn) // which follows redirects
		}
		if rediserr.Code(err) == "" {
			cluster.ReloadState(ctx) // the master may have a successor
		}
	}
	return err
}

// masterOf returns nil for a client that shows no servers.
func (r *router) masterOf(ctx context.Context, key string) (*redis.Client, error) {
	switch client := r.client.(type) {
	case *redis.Client:
		return client, nil
	case *redis.ClusterClient:
		return client.MasterForKey(ctx, key)
	}
	return r.serverOf(key)
}

type processFunc func(context.Context, redis.Cmder) error

// inDatabase0 uses a transaction, so that the connection cannot go back to the pool in the wrong database.
func inDatabase0(conn *redis.Conn, db int) processFunc {
	return func(ctx context.Context, cmd redis.Cmder) error {
		_, err := conn.TxPipelined(ctx, func(tx redis.Pipeliner) error {
			tx.Select(ctx, 0)
			_ = tx.Process(ctx, cmd) // only queues
			tx.Select(ctx, db)
			return nil
		})
		if cmd.Err() != nil {
			return cmd.Err()
		}
		return err
	}
}

// listOnce is once, for a command whose reply is a list.
type listOnce struct{ *redis.SliceCmd }

func (listOnce) NoRetry() bool { return true }

func ask(ctx context.Context, process processFunc, key string, args []string) ([]string, error) {
	words := make([]any, len(args))
	for i, arg := range args {
		words[i] = arg
	}
	cmd := listOnce{redis.NewSliceCmd(ctx, words...)}
	cmd.SetFirstKeyPos(int8(slices.Index(args, key)))
	if err := process(ctx, cmd); err != nil {
		return nil, errorOf(err)
	}
	return appendStrings(nil, cmd.Val()), nil
}

// appendStrings appends those in a reply, however they are nested.
func appendStrings(texts []string, items []any) []string {
	for _, item := range items {
		if inner, isList := item.([]any); isList {
			texts = appendStrings(texts, inner)
		} else {
			text, _ := item.(string)
			texts = append(texts, text)
		}
	}
	return texts
}

func errorOf(err error) error {
	if errors.Is(err, redis.ErrClosed) {
		return override.ErrClosed
	}
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return rediserr.New(reply.Error())
	}
	return err
}
