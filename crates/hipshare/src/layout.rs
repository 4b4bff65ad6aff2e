//! Where a tensor's elements lie in its buffer.

use std::fmt;
use std::ops::Range;

use crate::{DType, Result};

/// The type, shape and place of a tensor's elements.
///
/// Strides count elements and are never negative. The offset counts bytes from the buffer's start.
///
/// ```
/// use hipshare::{DType, Layout};
///
/// let image = Layout::contiguous(DType::U8, &[1080, 1920, 3])?;
/// let green = image.select(2, 1)?.slice(0, 100..200, 1)?;
/// assert_eq!((green.shape(), green.strides()), (&[100, 1920][..], &[5760, 3][..]));
/// assert_eq!(green.offset(), 100 * 5760 + 1);
/// # Ok::<(), hipshare::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Layout {
    dtype: DType,
    /// The shape, and then the strides. Neither the size nor the span exceeds `isize::MAX`.
    axes: Box<[usize]>,
    offset: usize,
}

impl Layout {
    /// The most dimensions that a tensor can have.
    pub const MAX_RANK: usize = 16;

    /// Elements with no gaps, the last index changing fastest. An empty shape is one element.
    pub fn contiguous(dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut strides = vec![1usize; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
        }
        Self::strided(dtype, shape, &strides)
    }

    /// Elements at any strides, which may overlap.
    pub fn strided(dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Self> {
        let (rank, most) = (shape.len(), Self::MAX_RANK);
        ensure!(rank <= most, Invalid, "a tensor can have {most} dimensions, not {rank}");
        ensure!(strides.len() == rank, Invalid, "the shape {shape:?} needs {rank} strides, not {strides:?}");
        let fits = |elements: usize| elements <= isize::MAX as usize / dtype.size();
        let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
        let reach = |(size, stride): (&usize, &usize)| size.saturating_sub(1).saturating_mul(*stride);
        let span = shape.iter().zip(strides).map(reach).fold(1, usize::saturating_add);
        ensure!(
            fits(count) && fits(span) && strides.iter().copied().all(fits),
            Invalid,
            "a tensor of {dtype} with shape {shape:?} and strides {strides:?} is larger than any memory"
        );
        Ok(Self { dtype, axes: [shape, strides].concat().into(), offset: 0 })
    }

    /// One run of bytes, of a size that exists in memory.
    pub(crate) fn bytes(size: usize) -> Self {
        Self { dtype: DType::U8, axes: [size, 1].into(), offset: 0 }
    }

    /// The same, with its first element `offset` bytes into the buffer.
    #[must_use]
    pub fn at(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.axes[..self.axes.len() / 2]
    }

    /// The elements from one index to the next, in each dimension.
    pub fn strides(&self) -> &[usize] {
        &self.axes[self.axes.len() / 2..]
    }

    /// The bytes from the buffer's start to the first element.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// How many elements there are.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// The bytes that the elements take when packed.
    pub fn size(&self) -> usize {
        self.elements() * self.dtype.size()
    }

    /// The bytes from the start of the first element to the end of the last.
    pub fn span(&self) -> usize {
        if self.elements() == 0 {
            return 0;
        }
        (1 + self.pairs().map(|(size, stride)| (size - 1) * stride).sum::<usize>()) * self.dtype.size()
    }

    /// Whether the elements lie as [`Self::contiguous`] puts them.
    pub fn is_contiguous(&self) -> bool {
        let step = |inner, (size, stride)| (size == 1 || stride == inner).then_some(inner * size);
        self.elements() == 0 || self.pairs().rev().try_fold(1, step).is_some()
    }

    /// Every `step`th index of `range` in one dimension.
    pub fn slice(&self, axis: usize, range: Range<usize>, step: usize) -> Result<Self> {
        let Some((size, stride)) = self.pairs().nth(axis) else {
            return Err(error!(Invalid, "the shape {:?} has no dimension {axis}", self.shape()));
        };
        ensure!(step > 0, Invalid, "a slice's step must be at least 1");
        ensure!(
            range.start <= range.end && range.end <= size,
            Invalid,
            "{range:?} is not within dimension {axis} of the shape {:?}",
            self.shape()
        );
        let (mut sliced, count) = (self.clone(), range.len().div_ceil(step));
        sliced.axes[axis] = count;
        if count > 1 {
            sliced.axes[self.shape().len() + axis] = stride * step;
        }
        if sliced.elements() > 0 {
            sliced.offset = self.offset.saturating_add(range.start * stride * self.dtype.size());
        }
        Ok(sliced)
    }

    /// One index of a dimension, without that dimension.
    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        ensure!(index < usize::MAX, Invalid, "{index} is past the end of every dimension");
        let sliced = self.slice(axis, index..index + 1, 1)?;
        sliced.with_axes((0..self.shape().len()).filter(|&other| other != axis))
    }

    /// The dimensions in another order: `axes` names each once.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        let rank = self.shape().len();
        let complete = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
        ensure!(complete, Invalid, "{axes:?} does not name each of {rank} dimensions once");
        self.with_axes(axes.iter().copied())
    }

    /// The same contiguous elements in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let reshaped = Self::contiguous(self.dtype, shape)?.at(self.offset);
        ensure!(self.is_contiguous(), Invalid, "only a contiguous tensor can be reshaped without a copy");
        let (before, after) = (self.elements(), reshaped.elements());
        ensure!(
            before == after,
            Invalid,
            "the shape {shape:?} has {after} elements, and the tensor {before}"
        );
        Ok(reshaped)
    }

    /// Each dimension's size and stride.
    fn pairs(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    fn with_axes(&self, axes: impl Iterator<Item = usize>) -> Result<Self> {
        let (shape, strides): (Vec<_>, Vec<_>) =
            axes.map(|axis| (self.shape()[axis], self.strides()[axis])).unzip();
        Ok(Self::strided(self.dtype, &shape, &strides)?.at(self.offset))
    }

    /// Packs the elements, from a copy of their span.
    pub(crate) fn gather(&self, span: &[u8], packed: &mut [u8]) {
        let width = self.dtype.size();
        for (number, element) in packed.chunks_exact_mut(width).enumerate() {
            let step = |(rest, place), (size, stride)| (rest / size, place + rest % size * stride);
            let (_, place): (usize, usize) = self.pairs().rev().fold((number, 0), step);
            element.copy_from_slice(&span[place * width..][..width]);
        }
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dtype, shape, strides, offset) = (self.dtype, self.shape(), self.strides(), self.offset);
        write!(out, "Layout {{ {dtype}, shape {shape:?}, strides {strides:?}, offset {offset} }}")
    }
}
