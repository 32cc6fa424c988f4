package service

import (
	"io"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/ipc"
	"github.com/apache/arrow/go/v15/arrow/memory"

	"github.com/reprise/reprise/results/export"
)

// maxBatchRows bounds the memory of a stream that has much to catch up on.
const maxBatchRows = 256

// arrowSchema has the fields of a RolloutEpisode that a trainer needs, in the order of encode.
var arrowSchema = func() *arrow.Schema {
	text, number := arrow.BinaryTypes.String, arrow.PrimitiveTypes
	field := func(name string, kind arrow.DataType) arrow.Field {
		return arrow.Field{Name: name, Type: kind, Nullable: true}
	}
	return arrow.NewSchema([]arrow.Field{
		field("episode_id", text), field("group_id", text), field("dataset", text), field("task_id", text), field("policy_version", text),
		field("verdict", text), field("stop_reason", text), field("error", text), field("completion", text),
		field("cursor", number.Int64), field("attempt", number.Int64), field("reward", number.Float64),
		field("sequences", arrow.ListOf(arrow.StructOf(
			field("token_ids", arrow.ListOf(number.Int32)), field("loss_mask", arrow.ListOf(number.Int8)), field("logprobs", arrow.ListOf(number.Float64)),
		))),
		field("group_size", number.Int64),
	}, nil)
}()

// arrowEncoder writes Arrow's IPC stream, a record batch at each flush.
type arrowEncoder struct {
	rows   *array.RecordBuilder
	writer *ipc.Writer
}

func newArrowEncoder(w io.Writer) *arrowEncoder {
	return &arrowEncoder{array.NewRecordBuilder(memory.DefaultAllocator, arrowSchema), ipc.NewWriter(w, ipc.WithSchema(arrowSchema))}
}

func (a *arrowEncoder) encode(e *RolloutEpisode) error {
	columns := a.rows.Fields()
	next := func() (column array.Builder) {
		column, columns = columns[0], columns[1:]
		return column
	}
	for _, text := range []string{e.EpisodeID, e.GroupID, e.Dataset, e.TaskID, e.PolicyVersion, e.Verdict, e.StopReason, e.Error, e.Completion} {
		next().(*array.StringBuilder).Append(text)
	}
	next().(*array.Int64Builder).Append(int64(e.Cursor))
	next().(*array.Int64Builder).Append(int64(e.Attempt))
	if rewards := next().(*array.Float64Builder); e.Reward == nil {
		rewards.AppendNull()
	} else {
		rewards.Append(*e.Reward)
	}
	sequences := next().(*array.ListBuilder)
	sequences.Append(true)
	for _, sequence := range e.Sequences {
		appendSequence(sequences.ValueBuilder().(*array.StructBuilder), sequence)
	}
	next().(*array.Int64Builder).Append(int64(e.GroupSize))
	if sequences.Len() >= maxBatchRows {
		return a.flush()
	}
	return nil
}

func appendSequence(to *array.StructBuilder, sequence export.Sequence) {
	to.Append(true)
	values := func(field int, present bool) array.Builder {
		list := to.FieldBuilder(field).(*array.ListBuilder)
		list.Append(present)
		return list.ValueBuilder()
	}
	values(0, true).(*array.Int32Builder).AppendValues(sequence.TokenIDs, nil)
	values(1, true).(*array.Int8Builder).AppendValues(sequence.LossMask, nil)
	values(2, sequence.Logprobs != nil).(*array.Float64Builder).AppendValues(sequence.Logprobs, nil)
}

func (a *arrowEncoder) flush() error {
	if a.rows.Field(0).Len() == 0 {
		return nil
	}
	batch := a.rows.NewRecord()
	defer batch.Release()
	return a.writer.Write(batch)
}

func (a *arrowEncoder) close() error {
	if err := a.flush(); err != nil {
		return err
	}
	return a.writer.Close()
}
