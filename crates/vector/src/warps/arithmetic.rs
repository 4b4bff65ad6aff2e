//! Works out values that vary, with vector instructions.

use hipshare_grid::image::Level;

use super::Widener;
use super::values::Wide;
use crate::llvm::{Op, Type, Value};

/// Intrinsics that take vectors as they take scalars. Any argument of another type is a constant.
const ELEMENTWISE: &str = "abs bitreverse bswap copysign ctlz ctpop cttz fabs fmuladd fshl fshr is.fpclass maximum maxnum \
    minimum minnum sadd.sat smax smin sqrt ssub.sat uadd.sat umax umin usub.sat";
/// Those for which plain x86-64 has no instruction.
const SINCE_AVX2: &str = "ceil floor fma nearbyint rint round roundeven trunc";

impl Widener<'_> {
    pub(super) fn varying(&mut self, instruction: Value) -> Wide {
        let (op, operands) = (instruction.op(), instruction.operands());
        if let Some(wide) = self.rearrange(instruction) {
            return wide;
        }
        let has_vectors = operands.iter().chain([&instruction]).all(|it| it.ty().is_plain());
        let is_known = op.is_binary()
            || op.is_cast()
            || matches!(op, Op::FNeg | Op::ICmp | Op::FCmp | Op::Gep | Op::Freeze);
        if !has_vectors || !is_known || (op.is_division() && instruction.ty().bits() == Some(64)) {
            return self.by_lanes(instruction);
        }
        // An address is most often wanted one lane at a time, or for a gather that takes a narrow index.
        if op == Op::Gep || (matches!(op, Op::SExt | Op::ZExt) && instruction.ty().bits() == Some(64)) {
            return Wide::default();
        } else if let Some(lanes) = (op == Op::ICmp).then(|| self.compare_line(instruction)).flatten() {
            return Wide::varying(vec![lanes]);
        }
        let operands: Vec<_> = operands.into_iter().map(|operand| self.vector(operand)).collect();
        Wide::varying(vec![self.operate(instruction, &operands)])
    }

    /// What only moves values about, whatever their types.
    fn rearrange(&mut self, instruction: Value) -> Option<Wide> {
        let (op, whole) = (instruction.op(), instruction.operands().first().copied()?);
        let path = match op {
            Op::ExtractValue | Op::InsertValue => instruction.path(),
            Op::ExtractElement | Op::InsertElement => {
                vec![
                    instruction
                        .operands()
                        .pop()?
                        .number()
                        .and_then(|it| u32::try_from(it).ok())
                        .filter(|&it| it < whole.ty().length())?,
                ]
            }
            Op::Select if whole.ty().is_bool() => {
                let [yes, no] = [1, 2].map(|index| self.vectors(instruction.operand(index)));
                let bits = self.vector(whole);
                return Some(Wide::varying(
                    yes.into_iter().zip(no).map(|(yes, no)| self.choose(whole, bits, yes, no)).collect(),
                ));
            }
            _ => return None,
        };
        let (mut first, mut ty) = (0, whole.ty());
        for index in path {
            first += (0..index).map(|before| ty.member(before).leaves().len()).sum::<usize>();
            ty = ty.member(index);
        }
        let (mut leaves, part) = (self.vectors(whole), first..first + ty.leaves().len());
        if matches!(op, Op::ExtractValue | Op::ExtractElement) {
            return Some(Wide::varying(leaves[part].to_vec()));
        }
        leaves.splice(part, self.vectors(instruction.operand(1)));
        Some(Wide::varying(leaves))
    }

    fn choose(&mut self, condition: Value, bits: Value, yes: Value, no: Value) -> Value {
        match (self.uniform(condition), [bits, yes, no].map(|it| self.flags.get(&it).copied())) {
            (Some(condition), _) => self.b.select(condition, yes, no),
            (_, [Some(flags), Some(yes), _]) if no.number() == Some(0) => {
                self.bits_of(self.b.and(flags, yes))
            }
            (_, [Some(flags), _, Some(no)]) if yes.number() == Some(-1) => self.bits_of(self.b.or(flags, no)),
            _ => self.blend(bits, yes, no),
        }
    }

    /// Does an instruction of plain types on the vectors of its operands.
    pub(super) fn operate(&mut self, instruction: Value, operands: &[Value]) -> Value {
        let (op, originals) = (instruction.op(), instruction.operands());
        if op == Op::Select {
            return self.choose(originals[0], operands[0], operands[1], operands[2]);
        } else if let Some(name) = instruction.intrinsic() {
            return self.b.intrinsic(&name, operands);
        } else if op == Op::Gep {
            let narrowest = |(&original, &vector)| self.uniform(original).unwrap_or(vector);
            return self.address_from(
                instruction,
                &originals.iter().zip(operands).map(narrowest).collect::<Vec<_>>(),
            );
        }
        let is_logic = matches!(op, Op::And | Op::Or | Op::Xor | Op::Freeze) && instruction.ty().is_bool();
        if is_logic && !operands.iter().all(|bits| self.flags.contains_key(bits)) {
            return if op == Op::Freeze { operands[0] } else { self.b.binary(op, operands[0], operands[1]) };
        }
        let as_flags = |(original, &vector): (&Value, &Value)| {
            if original.ty().is_bool() { self.flags_of(vector) } else { vector }
        };
        let operands: Vec<_> = originals.iter().zip(operands).map(as_flags).collect();
        let (b, ty) = (&self.b, instruction.ty().vector(self.width));
        let mut result = match op {
            Op::ICmp => b.compare(instruction.comparison(), operands[0], operands[1]),
            Op::FCmp => b.compare_reals(instruction.real_comparison(), operands[0], operands[1]),
            Op::FNeg => b.negate_real(operands[0]),
            Op::Freeze => b.freeze(operands[0]),
            Op::ZExt if instruction.extends_sign() => b.cast(Op::SExt, operands[0], ty),
            _ if op.is_division() && !originals[1].is_constant() => self.divide(op, operands[0], operands[1]),
            _ if op.is_cast() => b.cast(op, operands[0], ty),
            _ => b.binary(op, operands[0], operands[1]),
        };
        // In an idle lane these may be out of range, and that must not spoil a whole mask.
        if matches!(op, Op::FPToSI | Op::FPToUI) || (op.is_shift() && !originals[1].is_constant()) {
            result = b.freeze(result);
        }
        result = result.as_free_as(instruction);
        if instruction.ty().is_bool() { self.bits_of(result) } else { result }
    }

    /// Processors have no vector division of integers. That of doubles is exact for 32 bits, and never traps.
    fn divide(&self, op: Op, dividend: Value, divisor: Value) -> Value {
        let (b, ty) = (&self.b, dividend.ty());
        let (there, back) = if matches!(op, Op::SDiv | Op::SRem) {
            (Op::SIToFP, Op::FPToSI)
        } else {
            (Op::UIToFP, Op::FPToUI)
        };
        let [above, below] = [dividend, divisor].map(|it| b.cast(there, it, ty.with_scalar(Type::double())));
        let quotient = b.freeze(b.cast(back, b.binary(Op::FDiv, above, below), ty));
        if matches!(op, Op::SDiv | Op::UDiv) { quotient } else { b.sub(dividend, b.mul(quotient, divisor)) }
    }

    pub(super) fn call(&mut self, call: Value) -> Wide {
        if let Some(wide) = self.fill(call) {
            return wide;
        }
        let is_plain = call.arguments().iter().chain([&call]).all(|it| it.ty().is_plain());
        let vector = is_plain.then(|| self.elementwise(call).or_else(|| self.maths(call))).flatten();
        vector.map_or_else(|| self.by_lanes(call), |vector| Wide::varying(vec![vector]))
    }

    fn elementwise(&mut self, call: Value) -> Option<Value> {
        let (name, arguments) = (call.intrinsic()?, call.arguments());
        let is_in = |names: &str| names.split_whitespace().any(|known| known == name);
        let ty = arguments.first()?.ty();
        if ty.is_bool() || !(is_in(ELEMENTWISE) || (self.level >= Level::Avx2 && is_in(SINCE_AVX2))) {
            return None;
        }
        let arguments: Vec<_> =
            arguments.into_iter().map(|it| if it.ty() == ty { self.vector(it) } else { it }).collect();
        let result = self.b.freeze(self.b.intrinsic(&name, &arguments).as_free_as(call));
        Some(if call.ty().is_bool() { self.bits_of(result) } else { result })
    }
}
