package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"unicode"
)

// A logFile is a log that is open for a replay.
type logFile struct {
	name string
	file *os.File
	info fs.FileInfo
}

type logFiles []logFile

func (logs *logFiles) open(paths []string) error {
	if len(paths) == 0 {
		if isTerminal(os.Stdin) {
			return errors.New("there is no log to replay: name one, or pipe it in")
		}
		paths = []string{"-"}
	}
	for _, path := range paths {
		if err := logs.add(path); err != nil {
			return err
		}
	}
	return nil
}

func (logs *logFiles) add(path string) (err error) {
	log := logFile{name: "standard input", file: os.Stdin}
	if path != "-" {
		log.name = path
		if log.file, err = os.Open(path); err != nil {
			return err
		}
	}
	if strings.ContainsFunc(log.name, unicode.IsControl) {
		log.name = strconv.Quote(log.name)
	}
	log.info, err = log.file.Stat()
	earlier := *logs
	*logs = append(*logs, log)
	if err != nil {
		return err
	}
	if log.info.IsDir() {
		return fmt.Errorf("%s is a folder: name the logs in it", log.name)
	}
	for _, other := range earlier {
		if os.SameFile(other.info, log.info) {
			return fmt.Errorf("%s and %s are one log, whose requests would count twice: name it once", other.name, log.name)
		}
	}
	return nil
}

func (logs *logFiles) close() {
	for _, log := range *logs {
		_ = log.file.Close()
	}
}

// size is 0 if some log is a pipe.
func (logs *logFiles) size() (total int64) {
	for _, log := range *logs {
		if !log.info.Mode().IsRegular() {
			return 0
		}
		total += log.info.Size()
	}
	return total
}

func isTerminal(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&fs.ModeCharDevice != 0
}
