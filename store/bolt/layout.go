package bolt

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	storev1 "teardown.dev/teardown/gen/teardown/store/v1"
	"teardown.dev/teardown/store"
)

// Format 1. Numbers in keys are 8 bytes, big-endian. A position counts jobs
// from 1, and is never used again.
//
//	meta/         "format" → "1"
//	ids/          job ID → position
//	request-ids/  store.RequestKey → position
//	records/      position → Record
//	unfinished/   position → "running" or "cancelled"
//	ended/        end time in Unix nanoseconds, position → job ID
//	jobs/
//	  position/
//	    request/  0 → Request
//	    graph/    0 → Graph
//	    steps/    index → Step
//	    events/   sequence → Event
//
// The request and the graph have buckets to themselves because they can be
// large, and bbolt rewrites a value whenever its neighbour changes. The first
// write creates the layout, so a file without any bucket is an empty store.
const format = 1

var (
	metaBucket       = []byte("meta")
	idsBucket        = []byte("ids")
	requestIDsBucket = []byte("request-ids")
	recordsBucket    = []byte("records")
	unfinishedBucket = []byte("unfinished")
	endedBucket      = []byte("ended")
	jobsBucket       = []byte("jobs")
	topBuckets       = [][]byte{
		metaBucket, idsBucket, requestIDsBucket, recordsBucket, unfinishedBucket, endedBucket, jobsBucket,
	}

	requestBucket = []byte("request")
	graphBucket   = []byte("graph")
	stepsBucket   = []byte("steps")
	eventsBucket  = []byte("events")
	partBuckets   = [][]byte{requestBucket, graphBucket, stepsBucket, eventsBucket}

	formatKey      = []byte("format")
	singleEntryKey = encodeKey(0)
)

const (
	runningMark   = "running"
	cancelledMark = "cancelled"
)

func isEmpty(tx *bbolt.Tx) bool {
	name, _ := tx.Cursor().First()
	return name == nil
}

func createLayout(tx *bbolt.Tx) error {
	for _, name := range topBuckets {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return writeFormat(tx)
}

func writeFormat(tx *bbolt.Tx) error {
	return tx.Bucket(metaBucket).Put(formatKey, []byte(strconv.Itoa(format)))
}

func checkFormat(tx *bbolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return fmt.Errorf("%w: it is not a store of teardown's", ErrDamaged)
	}
	found, err := strconv.Atoi(string(meta.Get(formatKey)))
	if err != nil || found < 1 {
		return fmt.Errorf("%w: it names no format", ErrDamaged)
	}
	if found > format {
		return fmt.Errorf("%w: its format is %d, and this version reads %d; upgrade teardown", ErrNewerFormat, found, format)
	}
	for _, name := range topBuckets {
		if tx.Bucket(name) == nil {
			return fmt.Errorf("%w: bucket %s is missing", ErrDamaged, name)
		}
	}
	return nil
}

func encodeKey(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func decodeKey(key []byte) uint64 { return binary.BigEndian.Uint64(key) }

func requestIDKey(record *storev1.Record) []byte {
	return store.RequestKey(record.GetCaller(), record.GetRequestId())
}

func endedKey(position uint64, record *storev1.Record) []byte {
	end := record.GetJob().GetEndTime().AsTime().UnixNano()
	return binary.BigEndian.AppendUint64(encodeKey(uint64(end)), position)
}

func readRecord(tx *bbolt.Tx, position uint64) (*storev1.Record, error) {
	data := tx.Bucket(recordsBucket).Get(encodeKey(position))
	if data == nil {
		return nil, fmt.Errorf("%w: record %d is missing", ErrDamaged, position)
	}
	record := &storev1.Record{}
	return record, decode(data, record)
}

// decode copies what it needs, so the message outlives the transaction.
func decode(data []byte, message proto.Message) error {
	if err := proto.Unmarshal(data, message); err != nil {
		return fmt.Errorf("%w: reading a %s: %w", ErrDamaged, proto.MessageName(message).Name(), err)
	}
	return nil
}

// entry is a message that is ready to be stored. Callers encode their own, so
// that the one writer spends no time on it.
type entry struct{ key, value []byte }

func encode[M proto.Message](key func(M) uint64, messages ...M) ([]entry, error) {
	entries := make([]entry, len(messages))
	for i, message := range messages {
		value, err := proto.Marshal(message)
		if err != nil {
			return nil, fmt.Errorf("encoding a %s: %w", proto.MessageName(message).Name(), err)
		}
		entries[i] = entry{encodeKey(key(message)), value}
	}
	return entries, nil
}
