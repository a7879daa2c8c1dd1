//go:build !linux

package main

func (*server) useHugePages() bool { return false }
