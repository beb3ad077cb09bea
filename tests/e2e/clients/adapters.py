"""Embeds and reranks through LangChain and LlamaIndex, and prints what came back as JSON.

The argument is the server's URL, and the texts are read as JSON.
"""

import json
import sys

from huggingface_hub import InferenceClient
from langchain_huggingface import HuggingFaceEndpointEmbeddings
from langchain_openai import OpenAIEmbeddings
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

url, texts = sys.argv[1], json.load(sys.stdin)
nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
ranked = TextEmbeddingInference(base_url=url, top_n=2).postprocess_nodes(nodes, query_str=texts[-1])
langchain = HuggingFaceEndpointEmbeddings()
langchain.client = InferenceClient(f"{url}/models/embed")  # Its own arguments refuse a URL.
as_openai = OpenAIEmbeddings(
    model="embed", base_url=f"{url}/v1", api_key="none", check_embedding_ctx_length=False
)
found = {
    "langchain": langchain.embed_documents(texts),
    "langchain_openai": as_openai.embed_documents(texts),
    "llama_index": TextEmbeddingsInference("embed", base_url=url).get_text_embedding_batch(texts),
    "best": ranked[0].text,
}
print(json.dumps(found))
