//! Embeddings, stored at a byte for each dimension.

/// The scale of the unit vector, then each dimension as a signed byte.
#[derive(Clone)]
pub struct Vector(pub(super) Vec<u8>);

impl Vector {
    /// `None` if it has no direction.
    pub fn of(numbers: &[f32]) -> Option<Self> {
        let length = numbers.iter().map(|x| x * x).sum::<f32>().sqrt();
        let largest = numbers.iter().fold(0.0, |most, x| x.abs().max(most));
        let bytes = numbers.iter().map(|x| ((x / largest * 127.0).round() as i8).cast_unsigned());
        length.is_normal().then(|| Self((largest / 127.0 / length).to_le_bytes().into_iter().chain(bytes).collect()))
    }

    /// Zero for a stored vector of another size.
    pub(super) fn cosine(&self, stored: &[u8]) -> f32 {
        let Some(((own_scale, own), (scale, other))) =
            self.0.split_first_chunk().zip(stored.split_first_chunk()).filter(|_| stored.len() == self.0.len())
        else {
            return 0.0;
        };
        let dot = own.iter().zip(other).fold(0i32, |sum, (one, other)| {
            sum.wrapping_add(i32::from(one.cast_signed()) * i32::from(other.cast_signed()))
        });
        dot as f32 * f32::from_le_bytes(*own_scale) * f32::from_le_bytes(*scale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_vector_keeps_its_angles() {
        let cosine = |one: &[f32], other: &[f32]| Vector::of(one).unwrap().cosine(&Vector::of(other).unwrap().0);
        assert!(
            (cosine(&[3.0, 4.0], &[40.0, -30.0])).abs() < 0.01
                && (cosine(&[3.0, 4.0], &[4.0, 3.0]) - 0.96).abs() < 0.01
        );
        assert!(Vector::of(&[0.0, 0.0]).is_none() && Vector::of(&[f32::NAN]).is_none());
    }
}
