"""A faiss `LinearTransform`, for `faiss.read_VectorTransform`."""

from isotrope._atomic import StrPath, atomic_write
from isotrope._errors import import_extra
from isotrope._export.linear import matrix_and_bias
from isotrope._model import Model


def write_faiss(model: Model, path: StrPath) -> None:
    faiss = import_extra("faiss", extra="faiss", purpose="Exporting to faiss")
    matrix, bias = matrix_and_bias(model, "faiss")
    n_out, n_in = matrix.shape
    # Without the third argument, faiss ignores the bias.
    transform = faiss.LinearTransform(n_in, n_out, True)
    faiss.copy_array_to_vector(matrix.ravel(), transform.A)
    faiss.copy_array_to_vector(bias, transform.b)
    transform.is_trained = True
    writer = faiss.VectorIOWriter()
    faiss.write_VectorTransform(transform, writer)
    with atomic_write(path, "faiss") as file:
        file.write(faiss.vector_to_array(writer.data))
