//! Loads and stores the fields of records with whole vectors and shuffles, when all lanes are at work.

use hipshare_grid::image::Level;

use super::Widener;
use super::places::Place;
use super::values::Wide;
use crate::llvm::{Compare, Op, Value};

impl Widener<'_> {
    /// How many lanes' values fill a register, and the address of the first record of each such run.
    fn runs_of_records(&self, access: Value, place: &Place) -> (u32, Vec<Value>) {
        let register = match self.level {
            Level::Baseline => 16,
            Level::Avx2 => 32,
            Level::Avx512 => 64,
        };
        let size = access.moved_type().size() as i64;
        let (length, back) =
            (place.group.min((register / size) as u32), i64::from(self.records[&access].number) * size);
        let start = |lane| self.b.offset(self.address_at(place, lane), -back);
        (length, self.groups(length).map(start).collect())
    }

    /// Each field loads the whole records, and the optimiser keeps one copy if nothing is stored in between.
    pub(super) fn load_field(&self, load: Value, place: &Place) -> Value {
        let (count, field) = (self.records[&load].all.len() as u32, self.records[&load].number);
        let (length, starts) = self.runs_of_records(load, place);
        let (b, all) = (&self.b, load.ty().vector(count * length));
        let run = |start| b.pick(b.load(all, start), (0..length).map(|lane| lane * count + field));
        b.join(&starts.into_iter().map(run).collect::<Vec<_>>())
    }

    /// The last of a record's stores does them all.
    pub(super) fn store_field(&mut self, store: Value, place: &Place) -> Wide {
        let fields = self.records[&store].all.clone();
        if fields.last().is_some_and(|&(last, _)| last != store) {
            return Wide::default();
        }
        let together = |this: &mut Self| {
            let (length, starts) = this.runs_of_records(store, place);
            let mut by_place = fields.clone();
            by_place.sort_by_key(|&(_, number)| number);
            let mut vectors: Vec<_> =
                by_place.iter().map(|(field, _)| this.vector(field.operand(0))).collect();
            vectors.resize(fields.len().next_power_of_two(), vectors[0]);
            let (b, count) = (&this.b, fields.len() as u32);
            let runs: Vec<_> = vectors.into_iter().map(|vector| b.split(vector, length)).collect();
            for (index, start) in starts.into_iter().enumerate() {
                let all = b.join(&runs.iter().map(|field| field[index]).collect::<Vec<_>>());
                b.store(b.pick(all, (0..count * length).map(|at| at % count * length + at / count)), start);
            }
            Vec::new()
        };
        let apart =
            |this: &mut Self| fields.iter().flat_map(|&(field, _)| this.by_lanes(field).vectors).collect();
        // If groups overlapped, one's first field would be stored after another's last.
        let (b, span) = (&self.b, Value::i64(place.stride * i64::from(place.group)));
        let number = |address| b.cast(Op::PtrToInt, address, span.ty());
        let is_clear = |pair: &[Value]| {
            Some(b.compare(Compare::LLVMIntSGE, b.sub(number(pair[1]), number(pair[0])), span))
        };
        let guard = self.all_of(place.bases.windows(2).map(is_clear).chain([place.guard]));
        Wide::varying(self.either(guard, together, apart))
    }
}
