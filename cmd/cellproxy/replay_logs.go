package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/term"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// A logFile is a log that is open for a replay.
type logFile struct {
	name string
	file *os.File
	info fs.FileInfo
}

// openLogs leaves the logs open until the process ends.
func openLogs(paths []string) (logs []logFile, err error) {
	if len(paths) == 0 {
		if term.IsTerminal(int(os.Stdin.Fd())) {
			return nil, errors.New("there is no log to replay: name one, or pipe it in")
		}
		paths = []string{"-"}
	}
	for _, path := range paths {
		log, err := openLog(path)
		if err != nil {
			return nil, err
		}
		for _, other := range logs {
			if os.SameFile(other.info, log.info) {
				return nil, fmt.Errorf("%s and %s are one log, whose requests would count twice: name it once", other.name, log.name)
			}
		}
		logs = append(logs, log)
	}
	return logs, nil
}

func openLog(path string) (log logFile, err error) {
	log = logFile{name: "standard input", file: os.Stdin}
	if path != "-" {
		log.name = terminal.Safe(path)
		if log.file, err = os.Open(path); err != nil {
			return log, err
		}
	}
	if log.info, err = log.file.Stat(); err == nil && log.info.IsDir() {
		err = fmt.Errorf("%s is a folder: name the logs in it", log.name)
	}
	return log, err
}

// totalSize is 0 if some log is a pipe.
func totalSize(logs []logFile) (total int64) {
	for _, log := range logs {
		if !log.info.Mode().IsRegular() {
			return 0
		}
		total += log.info.Size()
	}
	return total
}
